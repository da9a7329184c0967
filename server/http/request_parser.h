#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace ballast {

// What the daemon uses of a request's first line and its headers. A header that was not sent is empty.
struct RequestHead {
  std::string method;
  std::string path;  // Decoded, and with no query.
  std::string authorization;
  std::string host;
  std::string origin;
  bool is_http_1_1 = false;
  bool expects_continue = false;
  bool is_encoded = false;        // The body is compressed, or is a form.
  std::optional<int64_t> length;  // Of the body. Nothing if it comes in chunks.
};

// Reads one HTTP/1 request from bytes that are cut anywhere. Its readers remove from `input` what they have
// used, and throw kInvalidArgument for a request that is malformed, or that a proxy might frame otherwise.
class RequestParser {
 public:
  static constexpr int64_t kLongestHead = 32 << 10;

  RequestParser();
  ~RequestParser();

  // Nothing until the head is whole.
  std::optional<RequestHead> ReadHead(std::string& input);
  // Appends no more than the size of `input`.
  void ReadBody(std::string& input, std::string& body);

  // How many bytes it has used.
  int64_t used() const { return used_; }
  // The whole request has been read, and the client would send another.
  bool keeps_connection() const;
  bool done() const;

 private:
  class Parser;

  std::unique_ptr<Parser> parser_;
  int64_t used_ = 0;
};

}  // namespace ballast
