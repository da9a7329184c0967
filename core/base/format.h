#pragma once

#include <format>
#include <span>
#include <string>
#include <string_view>

namespace ballast {

std::string FormatErased(std::string_view pattern, std::format_args args);

// std::format, with its bulk compiled once instead of in every caller.
template <typename... Args>
std::string Format(std::format_string<const Args&...> pattern, const Args&... args) {
  return FormatErased(pattern.get(), std::make_format_args(args...));
}

// `text` from a request or a file, made fit for a message: in quotes, short, and in printable UTF-8.
std::string Quoted(std::string_view text);

// `text` with each control character, and each byte that is not UTF-8, spelt out, so that it cannot steer a
// terminal.
std::string Printable(std::string_view text);

std::string Lowercase(std::string_view ascii);
std::string_view Trimmed(std::string_view text);
std::string Joined(std::span<const std::string_view> parts);

// "did you mean 'x'?" if one of `known` is close to `name`, else the list of them all.
std::string Suggestion(std::string_view name, std::span<const std::string_view> known);

}  // namespace ballast
