#include "client/hub/retries.h"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <optional>
#include <regex>
#include <thread>

#include "core/base/error.h"

namespace ballast {
namespace {

constexpr int kMostRetries = 5;
constexpr int64_t kRequestTimeout = 408;
constexpr int64_t kTooManyRequests = 429;
constexpr std::chrono::seconds kLongestBackoff{8};
constexpr std::chrono::minutes kLongestWait{10};  // Two of the hub's windows.

bool MayPass(int64_t status) {
  return status == kRequestTimeout || status == kTooManyRequests || status / 100 == 5;
}

// The hub names a quota that is used up, and the whole seconds until it is renewed, as in: "api";r=0;t=55.
std::optional<std::chrono::seconds> TimeToRenewal(const HttpResponse& response) {
  static const std::regex kUsedUp(R"(;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9}))");
  const auto header = response.headers.find("ratelimit");
  std::smatch match;
  if (response.status != kTooManyRequests || header == response.headers.end() ||
      !std::regex_search(header->second, match, kUsedUp))
    return std::nullopt;
  return std::chrono::seconds(std::stoi(match[1]) + 1);
}

std::chrono::seconds WaitAfter(const HttpResponse& response, int retries) {
  const auto asked =
      std::max(response.retry_after, TimeToRenewal(response).value_or(std::chrono::seconds(0)));
  if (asked.count() > 0) return asked;
  return std::min(std::chrono::seconds(1 << retries), kLongestBackoff);
}

}  // namespace

HttpResponse FetchWithRetries(const HttpRequest& request,
                              const std::function<void(int64_t, std::string_view)>& on_data) {
  for (int retries = 0;; ++retries) {
    HttpResponse response = Fetch(request, on_data);
    if (!MayPass(response.status) || retries == kMostRetries) return response;
    const std::chrono::seconds wait = WaitAfter(response, retries);
    if (wait > kLongestWait) {
      std::cerr << Format("the hub asks for a wait of {} s; run this again after that\n", wait.count());
      return response;
    }
    std::cerr << Format("{} gave HTTP status {}; trying again in {} s ({} of {})\n", request.url,
                        response.status, wait.count(), retries + 1, kMostRetries);
    std::this_thread::sleep_for(wait);
  }
}

}  // namespace ballast
