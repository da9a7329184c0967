#include "server/admission/origins.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

bool IsSpeltWith(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || punctuation.find(c) != std::string_view::npos;
  });
}

bool IsHostName(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) return IsSpeltWith(host.substr(1, host.size() - 2), ":");
  return IsSpeltWith(host, ".-_");
}

[[noreturn]] void FailOrigin(std::string_view value) {
  FailArgument(
      "{} is not an origin; give a scheme, a host and any port, with no path or pattern, as in "
      "https://app.example or http://localhost:3000",
      Quoted(value));
}

// Browsers write it in lowercase, and leave out its scheme's usual port.
std::string AsBrowsersWrite(std::string_view value) {
  const std::string lower = Lowercase(Trimmed(value));
  const size_t mark = lower.find("://");
  if (mark == std::string::npos) FailOrigin(value);
  const std::string_view scheme = std::string_view(lower).substr(0, mark);
  std::string_view host = std::string_view(lower).substr(mark + 3);
  if (host.ends_with('/')) host.remove_suffix(1);
  std::string port;
  if (const size_t colon = host.rfind(':'); colon != std::string_view::npos && !host.ends_with(']')) {
    const int64_t number = ParseInteger(host.substr(colon + 1)).value_or(0);
    if (number < 1 || number > 65535) FailOrigin(value);
    const bool usual = (scheme == "http" && number == 80) || (scheme == "https" && number == 443);
    if (!usual) port = Format(":{}", number);
    host = host.substr(0, colon);
  }
  if (!IsSpeltWith(scheme, "+-.") || !IsHostName(host)) FailOrigin(value);
  return Format("{}://{}{}", scheme, host, port);
}

}  // namespace

void Origins::Add(std::string_view value) {
  allowed_.push_back(Trimmed(value) == "*" ? "*" : AsBrowsersWrite(value));
}

bool Origins::allows_any() const { return std::ranges::count(allowed_, "*") > 0; }

std::string_view Origins::Find(std::string_view origin) const {
  if (origin.empty()) return {};
  const auto found = std::ranges::find_if(
      allowed_, [&](const std::string& allowed) { return allowed == origin || allowed == "*"; });
  return found == allowed_.end() ? std::string_view() : *found;
}

}  // namespace ballast
