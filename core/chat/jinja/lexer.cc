#include "core/chat/jinja/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/base/error.h"
#include "core/base/utf8.h"
#include "core/text/pattern.h"

namespace ballast::jinja {
namespace {

using TokenKind = Token::Kind;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsNamePart(char c) { return IsDigit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) {
    for (size_t i = 0; i < source.size(); ++i) {
      if (!source.substr(i).starts_with("\r\n")) source_ += source[i] == '\r' ? '\n' : source[i];
    }
    if (source_.ends_with('\n')) source_.pop_back();
    rest_ = source_;
    if (ValidUtf8Prefix(rest_) != rest_.size()) Refuse("it is not UTF-8");
  }

  std::vector<Token> Run() && {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != std::string_view::npos && rest_.substr(at + 1, 1).find_first_of("{%#") != 0)
        at = rest_.find('{', at + 1);
      const char opener = TakeText(at);
      if (opener == '#') TakeComment();
      if (opener == '{' || opener == '%') TakeTag(opener == '{');
    }
    Add(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void Refuse(std::string_view problem) const { FailFile("line {}: {}", line_, problem); }
  void Add(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int32_t>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool Accept(std::string_view text) { return rest_.starts_with(text) && !Take(text.size()).empty(); }
  void SkipSpace() { Take(rest_.size() - StripText(rest_, true, false).size()); }

  // Up to an opener, and that too. Returns its second character.
  char TakeText(size_t size) {
    const bool starts_line = rest_.data() == source_.data() || rest_.data()[-1] == '\n';
    std::string_view text = Take(size);
    const char opener = rest_.empty() ? '\0' : Take(2)[1];
    if (Accept("-")) {
      text = StripText(text, false, true);
    } else if (!Accept("+") && (opener == '%' || opener == '#')) {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line) && StripText(text.substr(line), true, false).empty())
        text = text.substr(0, line);
    }
    if (!text.empty()) Add(TokenKind::kText, text);
    return opener;
  }

  bool AcceptCloser(const std::string& closer) {
    if (Accept("-" + closer)) {
      SkipSpace();
      return true;
    }
    if (closer != "}}" && Accept("+" + closer)) return true;
    if (!Accept(closer)) return false;
    if (closer != "}}") Accept("\n");
    return true;
  }

  void TakeComment() {
    while (!AcceptCloser("#}")) {
      if (Take(1).empty()) Refuse("a comment is not closed");
    }
  }

  void TakeTag(bool output) {
    Add(output ? TokenKind::kOpenOutput : TokenKind::kOpenTag, "");
    for (int64_t braces = 0; SkipSpace(), braces > 0 || !AcceptCloser(output ? "}}" : "%}");) {
      if (rest_.empty()) Refuse("a tag is not closed");
      braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      TakeToken();
    }
    Add(TokenKind::kClose, "");
  }

  void TakeToken() {
    constexpr std::array<std::string_view, 6> kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    if (rest_[0] == '"' || rest_[0] == '\'') {
      TakeString();
    } else if (IsDigit(rest_[0])) {
      TakeNumber();
    } else if (IsNamePart(rest_[0])) {
      Add(TokenKind::kName, Take(std::ranges::find_if_not(rest_, IsNamePart) - rest_.begin()));
    } else {
      Add(TokenKind::kSymbol,
          Take(std::ranges::count(kPairs, rest_.substr(0, 2)) > 0 ? 2 : FirstChar(rest_).size));
    }
  }

  void TakeNumber() {
    const auto digits_from = [&](size_t at) {
      return std::min(rest_.find_first_not_of("0123456789_", at), rest_.size());
    };
    const auto digit_at = [&](size_t at) { return at < rest_.size() && IsDigit(rest_[at]); };
    size_t end = digits_from(0);
    if (tokens_.back().text != "." && rest_.substr(end).starts_with('.') && digit_at(end + 1))
      end = digits_from(end + 1);
    if (rest_.substr(end, 1).find_first_of("eE") == 0) {
      const size_t digit = end + (rest_.substr(end + 1, 1).find_first_of("+-") == 0 ? 2 : 1);
      if (digit_at(digit)) end = digits_from(digit);
    }
    Add(TokenKind::kNumber, Take(end));
    std::erase(tokens_.back().text, '_');
  }

  std::string TakeEscape() {
    constexpr std::string_view kNames = "nrtbfva\\'\"";
    constexpr std::string_view kMeanings{"\n\r\t\b\f\v\a\\'\"", kNames.size()};
    if (Accept("\n") || rest_.empty()) return "";
    if (const size_t at = kNames.find(rest_[0]); at != std::string_view::npos && !Take(1).empty())
      return {kMeanings[at]};
    const std::string_view start = rest_.substr(0, 3);
    if (int32_t code = 0; rest_[0] >= '0' && rest_[0] <= '7') {
      Take(std::from_chars(start.begin(), start.end(), code, 8).ptr - start.begin());
      return EncodeUtf8(code);
    }
    const size_t size = Accept("x") ? 2 : Accept("u") ? 4 : Accept("U") ? 8 : 0;
    if (size == 0) return "\\";
    const std::string_view digits = Take(size);
    uint32_t code = 0;
    if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() || code > 0x10ffff ||
        code >> 11 == 0x1b)
      Refuse(Format("escape {} is no character", Quoted(digits)));
    return EncodeUtf8(static_cast<int32_t>(code));
  }

  void TakeString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty()) Refuse("a string is not closed");
      text += Accept("\\") ? TakeEscape() : std::string(Take(1));
    }
    Add(TokenKind::kString, text);
  }

  std::string source_;
  std::string_view rest_;
  int32_t line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source) { return Lexer(source).Run(); }

std::string_view StripText(std::string_view text, bool left, bool right, const std::string_view* characters) {
  const auto goes = [&](Utf8Char next) {
    if (characters != nullptr) return characters->find(EncodeUtf8(next.code)) != std::string_view::npos;
    return IsWhiteSpace(next.code) || (next.code >= 0x1c && next.code <= 0x1f);
  };
  while (left && !text.empty() && goes(FirstChar(text))) text.remove_prefix(FirstChar(text).size);
  while (right && !text.empty() && goes(LastChar(text))) text.remove_suffix(LastChar(text).size);
  return text;
}

bool NamesVariable(std::string_view source, std::string_view variable) {
  if (source.find(variable) == std::string_view::npos) return false;
  try {
    bool after_dot = false;
    for (const Token& token : Tokenize(source)) {
      if (token.kind == Token::Kind::kName && token.text == variable && !after_dot) return true;
      after_dot = token.kind == Token::Kind::kSymbol && token.text == ".";
    }
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace ballast::jinja
