#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

struct HttpRequest {
  std::string url;
  std::optional<std::string> token;  // It does not follow a redirect to another host.
  bool head = false;
  int64_t from = 0;  // The first byte that is wanted.
};

struct HttpResponse {
  long status = 0;  // NOLINT(google-runtime-int): libcurl's type.
  // In lower case, of every response along the redirects, the later over the earlier.
  std::map<std::string, std::string> headers;
};

// Follows redirects. The body of a successful response goes to `on_data`, with the status. Throws
// kUnavailable if the transfer fails or stalls.
HttpResponse Fetch(const HttpRequest& request,
                   const std::function<void(int64_t status, std::string_view)>& on_data);

// Escapes all but the slashes.
std::string EscapeUrlPath(std::string_view path);

}  // namespace ballast
