#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>

#include "server/http/http_exchange.h"

namespace ballast {

// The bytes of one reply, a slice at a time. Only the port's thread uses it.
class HttpReply {
 public:
  // What the request decides.
  struct Form {
    const ErrorShape* errors = nullptr;  // Without one, they are plain text.
    std::string_view methods;            // Those that its path takes.
    std::string_view origin;             // Of the web pages that may read it, if it is for one of them.
    bool head_only = false;
    bool chunked = false;  // Else a body of unknown length ends with the connection.
    bool keeps_connection = false;
  };

  // `headers` are whole lines.
  HttpReply(Form form, int status, std::string_view type, std::string body, std::string_view headers = "");
  HttpReply(Form form, const BuiltInFile& file);
  HttpReply(Form form, const Error& error);
  // Its status waits for the first part, so that a request which is refused gets its own. The form must
  // have a shape for errors.
  HttpReply(Form form, HttpExchangePtr exchange) : form_(form), exchange_(std::move(exchange)) {}

  // The next bytes. There are none while it waits for the exchange, and once it is done.
  std::string Next();
  bool done() const { return done_; }
  bool keeps_connection() const { return form_.keeps_connection; }

 private:
  void SetHead(int status, std::string_view type, std::string_view headers);
  void SetWhole(int status, std::string_view type, std::string body, std::string_view headers = "");
  void SetError(const Error& error);
  // Each is false if the exchange has nothing new.
  bool Begin();
  bool AddPart();

  Form form_;
  HttpExchangePtr exchange_;
  HttpExchange::Progress progress_;
  HttpExchange::Part part_;  // The text may refer to it.
  ReplyText text_;
  std::string head_;
  bool begun_ = false;
  bool done_ = false;
};

}  // namespace ballast
