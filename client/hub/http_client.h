#pragma once

#include <chrono>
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
  int64_t from = 0;  // The first byte that is wanted,
  int64_t end = 0;   // and unless it is 0, the one after the last.
};

struct HttpResponse {
  long status = 0;  // NOLINT(google-runtime-int): libcurl's type.
  // In lower case, of every response along the redirects, the later over the earlier.
  std::map<std::string, std::string> headers;
  std::chrono::seconds retry_after{0};  // From the header of that name, whether it gives a time or a date.
};

// Follows redirects. The body of a successful response goes to `on_data`, with the status. Throws
// kUnavailable if the transfer fails or stalls.
HttpResponse Fetch(const HttpRequest& request,
                   const std::function<void(int64_t status, std::string_view)>& on_data);

// Escapes all but the slashes.
std::string EscapeUrlPath(std::string_view path);

// The file of certificates to trust: the one that the environment names, or else the system's. The libraries'
// own default is in the environment that they were built in, which a package does not have.
std::optional<std::string> SystemCertificates();

}  // namespace ballast
