#include "server/http/cross_origin.h"

#include "core/base/error.h"

namespace ballast {

std::string CrossOriginHeaders(std::string_view allowed) {
  return Format(
      "Access-Control-Allow-Origin: {}\r\n"
      "Access-Control-Expose-Headers: Allow, Inference-Header-Content-Length, Retry-After\r\n"
      "Vary: Origin\r\n",
      allowed);
}

std::string PreflightHeaders(const RequestHead& head, std::string_view allowed) {
  if (allowed.empty()) {
    Fail(ErrorCode::kPermissionDenied,
         "pages from {} may not call this daemon; name them with --allow-origin", Quoted(head.origin));
  }
  // Each SDK has headers of its own, so all that are asked for are allowed. A * would leave out
  // Authorization.
  constexpr size_t kLongestList = 1024;
  if (head.wanted_headers.size() > kLongestList || Printable(head.wanted_headers) != head.wanted_headers)
    FailArgument("Access-Control-Request-Headers must be a list of names, of up to {} bytes", kLongestList);
  return Format(
      "Access-Control-Allow-Methods: GET, HEAD, POST\r\n"
      "Access-Control-Allow-Headers: {}\r\n"
      "Access-Control-Allow-Private-Network: true\r\n"
      "Access-Control-Max-Age: 600\r\n",
      head.wanted_headers);
}

}  // namespace ballast
