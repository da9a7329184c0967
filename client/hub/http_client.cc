#include "client/hub/http_client.h"

#include <curl/curl.h>

#include <cctype>
#include <exception>
#include <memory>

#include "core/base/error.h"
#include "core/os/file.h"
#include "core/os/process.h"

namespace ballast {
namespace {

struct Transfer {
  CURL* curl;
  const std::function<void(int64_t, std::string_view)>& on_data;
  HttpResponse response;
  std::exception_ptr failure;
};

size_t OnHeader(char* data, size_t /*unit*/, size_t size, void* context) {
  const std::string_view line(data, size);
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    static_cast<Transfer*>(context)->response.headers[Lowercase(line.substr(0, colon))] =
        Trimmed(line.substr(colon + 1));
  }
  return size;
}

size_t OnData(char* data, size_t /*unit*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  try {
    if (transfer.response.status / 100 == 2) transfer.on_data(transfer.response.status, {data, size});
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

}  // namespace

HttpResponse Fetch(const HttpRequest& request,
                   const std::function<void(int64_t, std::string_view)>& on_data) {
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  Transfer transfer{.curl = curl, .on_data = on_data};
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ballast/" BALLAST_VERSION);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.head ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 60L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnData);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.from > 0 || request.end > 0) {
    const std::string last = request.end > 0 ? std::to_string(request.end - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, Format("{}-{}", request.from, last).c_str());
  }
  if (request.token) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.token->c_str());
  }
  if (const std::optional<std::string> file = SystemCertificates())
    curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK)
    Fail(ErrorCode::kUnavailable, "cannot fetch {}: {}", request.url, curl_easy_strerror(code));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  transfer.response.retry_after = std::chrono::seconds(retry_after);
  return transfer.response;
}

std::optional<std::string> SystemCertificates() {
  for (const char* variable : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (std::optional<std::string> file = Environment(variable)) return file;
  }
  for (const char* file :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (IdentifyFile(file)) return file;
  }
  return std::nullopt;
}

std::string EscapeUrlPath(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const bool plain = std::isalnum(static_cast<uint8_t>(c)) != 0 ||
                       std::string_view("-._~/").find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : Format("%{:02X}", static_cast<uint8_t>(c));
  }
  return escaped;
}

}  // namespace ballast
