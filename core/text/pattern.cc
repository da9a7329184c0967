#include "core/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <string>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/text/oniguruma_regex.h"

namespace ballast {
namespace {

// PCRE2's own \s also takes U+180E, which Unicode no longer counts as space.
std::string WithUnicodeSpaces(std::string_view regex) {
  std::string out;
  for (size_t i = 0; i < regex.size(); ++i) {
    out += regex[i];
    if (regex[i] != '\\' || i + 1 == regex.size()) continue;
    const char escaped = regex[++i];
    if (escaped == 's' || escaped == 'S') {
      out += escaped == 's' ? "p{White_Space}" : "P{White_Space}";
    } else {
      out += escaped;
    }
  }
  return out;
}

std::string Pcre2Message(int code) {
  std::array<char, 128> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

}  // namespace

struct Pattern::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
};

Pattern::Pattern(std::string_view source, bool literal) {
  const std::string regex = literal ? std::string(source) : WithUnicodeSpaces(source);
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(regex.c_str()), regex.size(),
      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C), &error, &offset, nullptr);
  if (code == nullptr) FailFile("{}", Pcre2Message(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Without it, the interpreter runs.
  compiled_ = std::make_shared<Compiled>(Compiled{{code, pcre2_code_free}});
}

Pattern Pattern::Read(const JsonValue& pattern) {
  const bool literal = pattern["String"].present();
  const std::string source = pattern[literal ? "String" : "Regex"].String();
  try {
    if (literal && !source.empty()) return Literal(source);
    Pattern read;
    read.oniguruma_ = std::make_shared<const OnigurumaRegex>(source);
    return read;
  } catch (const Error& error) {
    pattern.Refuse(Format("which does not compile: {}", error.what()));
  }
}

int64_t Pattern::BytesFor(std::string_view regex) {
  constexpr int64_t kClassBytes = 8 * kKiB;  // The ranges of a class such as \p{L} or [[:alpha:]].
  return 64 * std::ssize(regex) +
         kClassBytes * (std::ranges::count(regex, '\\') + std::ranges::count(regex, '['));
}

std::optional<Pattern::Match> Pattern::Scan::Next() {
  if (text_.empty()) return std::nullopt;
  const size_t from = last_end_.value_or(0);
  std::optional<Match> match = pattern_.Find(text_, from, heap_);
  if (match && match->end == last_end_) {
    if (from == text_.size()) return std::nullopt;
    match = pattern_.Find(text_, from + FirstChar(text_.substr(from)).size, heap_);
  }
  if (match) last_end_ = match->end;
  return match;
}

std::optional<Pattern::Match> Pattern::Find(std::string_view text, size_t from,
                                            std::pmr::memory_resource* heap) const {
  if (oniguruma_) return oniguruma_->Find(text, from, heap);
  if (from >= text.size()) return std::nullopt;
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                 text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    Fail(ErrorCode::kResourceExhausted, "the tokenizer's pattern gave up on this text: {}",
         Pcre2Message(result));
  }
  const size_t* span = pcre2_get_ovector_pointer(data.get());
  return Match{span[0], span[1]};
}

bool IsWhiteSpace(int32_t code) {
  return (code >= 9 && code <= 13) || code == ' ' || code == 0x85 || code == 0xa0 || code == 0x1680 ||
         (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 || code == 0x202f ||
         code == 0x205f || code == 0x3000;
}

size_t LeadingSpace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && IsWhiteSpace(FirstChar(rest).code)) rest.remove_prefix(FirstChar(rest).size);
  return text.size() - rest.size();
}

size_t TrailingSpace(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty() && IsWhiteSpace(LastChar(rest).code)) rest.remove_suffix(LastChar(rest).size);
  return text.size() - rest.size();
}

}  // namespace ballast
