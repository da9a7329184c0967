#include "core/grammar/ebnf.h"

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

constexpr int64_t kLongestEbnf = 1 * kMiB;
constexpr int64_t kMostSpent = 32 * kMiB;
constexpr int64_t kChargeStep = 128 * kKiB;

}  // namespace

std::string Ebnf::Literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    if (static_cast<uint8_t>(c) < 0x20) {
      literal += Format("\\u{:04x}", static_cast<int>(c));
    } else {
      literal += c;
    }
  }
  return literal + '"';
}

std::string Ebnf::Either(std::span<const std::string> expressions) {
  std::string body;
  for (const std::string& expression : expressions) body.append(body.empty() ? "" : " | ").append(expression);
  return body;
}

std::string Ebnf::Rule(const std::string& body) {
  Spend(std::ssize(body));
  const auto [entry, is_new] = names_.try_emplace(body);
  if (is_new) Define(entry->second = NewName(), body);
  return entry->second;
}

std::string Ebnf::Loop(std::span<const std::string> steps, std::string_view exit) {
  const std::string key = Format("({})* {}", Either(steps), exit);
  Spend(std::ssize(key));
  const auto [entry, is_new] = names_.try_emplace(key);
  if (is_new) {
    entry->second = NewName();
    std::string body(exit);
    for (const std::string& step : steps) body += Format(" | {} {}", step, entry->second);
    Define(entry->second, body);
  }
  return entry->second;
}

std::string Ebnf::NewName() { return Format("r{}", next_++); }

void Ebnf::Define(std::string_view name, std::string_view body) {
  if (std::ssize(text_) + std::ssize(body) > kLongestEbnf) Spend(kMostSpent);
  constexpr int64_t kEntryBytes = 160;
  Spend(kEntryBytes + 3 * std::ssize(body));  // The text grows by doubling.
  text_.append(name).append(" ::= ").append(body).append("\n");
}

std::string Ebnf::Shared(const std::string& name, std::string_view body) {
  if (names_.try_emplace(name, name).second) Define(name, body);
  return name;
}

void Ebnf::Spend(int64_t bytes) {
  spent_ += bytes;
  if (spent_ >= kMostSpent) {
    FailArgument(
        "the constraint is too large or too complex to enforce; use fewer alternatives, and smaller counts "
        "in "
        "patterns");
  }
  if (!charge_ || spent_ <= charged_) return;
  const int64_t more = RoundUp(spent_ - charged_, kChargeStep);
  charge_(more);
  charged_ += more;
}

std::string Ebnf::Finish(std::string_view root) && {
  Define("root", root);
  return std::move(text_);
}

}  // namespace ballast
