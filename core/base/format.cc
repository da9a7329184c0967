#include "core/base/format.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/utf8.h"

namespace ballast {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string FormatErased(std::string_view pattern, std::format_args args) {
  return std::vformat(pattern, args);
}

std::string Printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const Utf8Char next = FirstChar(text);
    const bool reorders =
        (next.code >= 0x202a && next.code <= 0x202e) || (next.code >= 0x2066 && next.code <= 0x2069);
    if (next.valid() && next.code >= 0x20 && (next.code < 0x7f || next.code >= 0xa0) && !reorders) {
      out += text.substr(0, next.size);
    } else {
      for (const char byte : text.substr(0, next.size))
        out += Format("\\x{:02x}", static_cast<uint8_t>(byte));
    }
    text.remove_prefix(next.size);
  }
  return out;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string out = "'";
  while (!text.empty() && out.size() < kLongest) {
    const size_t size = FirstChar(text).size;
    out += Printable(text.substr(0, size));
    text.remove_prefix(size);
  }
  return out + (text.empty() ? "'" : "...'");
}

std::string Lowercase(std::string_view ascii) {
  std::string out(ascii);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::string Joined(std::span<const std::string_view> parts) {
  std::string out;
  for (const std::string_view part : parts) {
    if (!out.empty()) out += ", ";
    out += part;
  }
  return out;
}

std::string Suggestion(std::string_view name, std::span<const std::string_view> known) {
  const std::string lower = Lowercase(name.substr(0, 64));
  std::string_view nearest;
  size_t best = std::max<size_t>(2, lower.size() / 3) + 1;
  for (const std::string_view candidate : known) {
    const size_t distance = EditDistance(lower, Lowercase(candidate));
    if (distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest.empty() ? "expected one of: " + Joined(known) : Format("did you mean '{}'?", nearest);
}

}  // namespace ballast
