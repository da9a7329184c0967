#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace ballast {

// What the daemon uses of a request's first line and its headers. A header that was not sent is empty.
struct RequestHead {
  std::string method;
  std::string sent_path;      // With no query.
  std::string path;           // The same, decoded.
  std::string authorization;  // Or else the key of X-Api-Key, as a bearer's.
  std::string host;
  std::string origin;
  std::string wanted_headers;  // Those that a browser asks leave to send.
  std::string encoding;        // Of the body, in lowercase.
  std::string json_length;     // How much of the body comes before its tensors.
  bool is_http_1_1 = false;
  bool expects_continue = false;
  bool is_form = false;
  bool is_preflight = false;      // A browser asks whether a page may send a request.
  bool is_cross_site = false;     // A browser says that another site is behind it.
  bool is_routed = false;         // A router has chosen this daemon among several.
  std::optional<int64_t> length;  // Of the body. Nothing if it comes in chunks.
};

// A percent sign that begins no escape stays as it is.
std::string PercentDecoded(std::string_view text);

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
