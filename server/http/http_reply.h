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
    bool api = false;  // Errors have OpenAI's shape.
    bool head_only = false;
    bool chunked = false;  // Else a body of unknown length ends with the connection.
    bool keeps_connection = false;
  };

  HttpReply(Form form, int status, std::string_view type, std::string body);
  HttpReply(Form form, const Error& error);
  // Its status waits for the first part, so that a request which is refused gets its own.
  HttpReply(Form form, HttpExchangePtr exchange) : form_(form), exchange_(std::move(exchange)) {}

  // The next bytes. There are none while it waits for the exchange, and once it is done.
  std::string Next();
  bool done() const { return done_; }
  bool keeps_connection() const { return form_.keeps_connection; }

 private:
  // `headers` are whole lines.
  void SetHead(int status, std::string_view type, std::string_view headers);
  void SetWhole(int status, std::string_view type, std::string body);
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
