#include "core/chat/gotemplate/syntax.h"

#include <algorithm>
#include <charconv>

#include "core/base/units.h"
#include "core/base/utf8.h"
#include "core/chat/gotemplate/functions.h"

namespace ballast::gotemplate {
namespace {

constexpr std::string_view kBlank = " \t\r\n";
constexpr int kDeepestSyntax = 150;

bool IsBlank(char c) { return kBlank.find(c) != std::string_view::npos; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsWordCharacter(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Node> ParseAll() {
    try {
      std::vector<Node> nodes;
      if (const std::string_view word = ParseList(nodes); !word.empty())
        FailFile("{} has no if, with or range before it", Quoted(word));
      return nodes;
    } catch (const Error& error) {
      Fail(error.code(), "line {}: {}", Line(), error.what());
    }
  }

 private:
  int32_t Line() {
    const size_t at = source_.size() - rest_.size();
    line_ += static_cast<int32_t>(std::ranges::count(source_.substr(counted_, at - counted_), '\n'));
    counted_ = at;
    return line_;
  }

  // An error ends the parsing, so the depth need not be restored then.
  void Descend() {
    if (++depth_ > kDeepestSyntax) FailFile("it is nested more than {} deep", kDeepestSyntax);
  }

  char Peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Take(text.size());
    return true;
  }

  void SkipBlanks() { Take(rest_.find_first_not_of(kBlank)); }

  // The first `signs` characters belong to it, whatever they are.
  std::string_view PeekWord(size_t signs = 0) const {
    size_t size = signs;
    while (IsWordCharacter(Peek(size))) ++size;
    return rest_.substr(0, size);
  }

  bool AtClose() const { return rest_.starts_with("}}") || rest_.starts_with("-}}"); }

  [[noreturn]] void FailUnexpected() const {
    if (rest_.empty()) FailFile("an action is not closed");
    FailFile("{} is not expected", Quoted(rest_.substr(0, 12)));
  }

  void Close() {
    SkipBlanks();
    if (Accept("-}}")) {
      SkipBlanks();
    } else if (!Accept("}}")) {
      FailUnexpected();
    }
  }

  // Returns the word that ends the list, "else" or "end", or nothing at the end of the source.
  std::string_view ParseList(std::vector<Node>& nodes) {
    while (!rest_.empty()) {
      std::string_view text = Take(rest_.find("{{"));
      const bool opens = Accept("{{");
      if (Peek() == '-' && IsBlank(Peek(1))) {
        text = text.substr(0, text.find_last_not_of(kBlank) + 1);
        Take(2);
      }
      if (!text.empty()) nodes.push_back({.line = Line(), .text = text});
      if (!opens) break;
      if (Accept("/*")) {
        Take(rest_.find("*/"));
        if (!Accept("*/")) FailFile("a comment is not closed");
        Close();
        continue;
      }
      SkipBlanks();
      if (const std::string_view word = PeekWord(); word == "else" || word == "end") return Take(word.size());
      nodes.push_back(ParseAction());
    }
    return "";
  }

  Node ParseAction() {
    using enum Node::Kind;
    const std::string_view word = PeekWord();
    if (word == "define" || word == "template" || word == "block") FailUnsupported("the action", word);
    Node node{.kind = word == "if"         ? kIf
                      : word == "with"     ? kWith
                      : word == "range"    ? kRange
                      : word == "break"    ? kBreak
                      : word == "continue" ? kContinue
                                           : kAction,
              .line = Line()};
    if (node.kind != kAction) Take(word.size());
    if (node.kind == kBreak || node.kind == kContinue) {
      if (loops_ == 0) FailFile("{} is outside any range", Quoted(word));
      Close();
      return node;
    }
    ParseVariables(node);
    node.pipeline = ParsePipeline();
    Close();
    if (node.kind != kAction) ParseBranches(word, node);
    return node;
  }

  void ParseBranches(std::string_view word, Node& node) {
    const int loops = node.kind == Node::Kind::kRange ? 1 : 0;
    Descend();
    loops_ += loops;
    std::string_view last = ParseList(node.body);
    loops_ -= loops;
    SkipBlanks();
    if (last == "else" && loops == 0 && PeekWord() == word) {
      node.otherwise.push_back(ParseAction());  // One `end` closes the whole chain.
    } else {
      if (last == "else") {
        Close();
        last = ParseList(node.otherwise);
      }
      if (last != "end") FailFile("the {} of line {} lacks its end", word, node.line);
      Close();
    }
    --depth_;
  }

  void ParseVariables(Node& node) {
    const std::string_view start = rest_;
    const size_t most = node.kind == Node::Kind::kRange ? 2 : 1;
    do {
      SkipBlanks();
      if (Peek() != '$') break;
      node.variables.push_back(Take(PeekWord(1).size()));
      SkipBlanks();
      node.declares = Accept(":=");
      if (node.declares || Accept("=")) return;
    } while (node.variables.size() < most && Accept(","));
    node.variables.clear();
    rest_ = start;
  }

  Term ParsePipeline() {
    Descend();
    Term pipeline{.kind = Term::Kind::kPipeline};
    do {
      Term command{.kind = Term::Kind::kCommand};
      for (SkipBlanks(); !AtClose() && Peek() != '|' && Peek() != ')'; SkipBlanks())
        command.operands.push_back(ParseOperand());
      if (command.operands.empty()) FailFile("a value is missing");
      pipeline.operands.push_back(std::move(command));
    } while (Accept("|"));
    --depth_;
    return pipeline;
  }

  Term ParseOperand() {
    using enum Term::Kind;
    Term term;
    const char first = Peek();
    if (Accept("(")) {
      term = ParsePipeline();
      if (!Accept(")")) FailUnexpected();
    } else if (first == '"' || first == '`') {
      term = {kString, ParseString()};
    } else if (IsDigit(first) || ((first == '-' || first == '.') && IsDigit(Peek(1)))) {
      term = {kNumber, ParseDigits()};
    } else if (first == '$') {
      term = {kVariable, std::string(Take(PeekWord(1).size()))};
    } else if (IsWordCharacter(first)) {
      const std::string_view word = Take(PeekWord().size());
      term = {word == "true" || word == "false" ? kBool
              : word == "nil"                   ? kNil
                                                : kFunction,
              std::string(word)};
      if (term.kind == kFunction && !IsFunction(word)) FailUnsupported("the function", word);
    } else if (first != '.') {
      FailUnexpected();
    } else if (!IsWordCharacter(Peek(1))) {
      Take(1);
    }
    while (Peek() == '.' && IsWordCharacter(Peek(1)))
      term.fields.push_back(Take(PeekWord(1).size()).substr(1));
    if (!IsBlank(Peek()) && Peek() != '}' && Peek() != '|' && Peek() != ')') FailUnexpected();
    return term;
  }

  // Only decimal numbers are taken. Go reads one that starts with 0 as octal.
  std::string ParseDigits() {
    size_t size = 1;
    while (IsWordCharacter(Peek(size)) || Peek(size) == '.') ++size;
    const std::string_view text = Take(size);
    const std::string_view digits = text.substr(text[0] == '-' ? 1 : 0);
    const bool real = text.find('.') != std::string_view::npos;
    const bool valid = real ? ParseNumber(text).has_value() : ParseInteger(text).has_value();
    if (!valid || (digits.size() > 1 && digits[0] == '0' && digits[1] != '.'))
      FailUnsupported("the number", text);
    return std::string(text);
  }

  std::string ParseString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.empty() || (quote == "\"" && Peek() == '\n')) FailFile("a string is not closed");
      if (quote == "\"" && Accept("\\")) {
        text += ParseEscape();
      } else if (quote == "\"" || !Accept("\r")) {
        text += Take(1);
      }
    }
    return text;
  }

  std::string ParseEscape() {
    constexpr std::string_view kLetters = "abfnrtv\\\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\\"";
    const char letter = Peek();
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos) {
      Take(1);
      return {kMeanings[at]};
    }
    const size_t size = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 3;
    if (size != 3) Take(1);
    const std::string_view digits = Take(size);
    uint32_t code = 0;
    const char* end =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, size == 3 ? 8 : 16).ptr;
    const bool valid = code <= (size < 4 ? 0xFFU : 0x10FFFFU) && (code < 0xD800 || code > 0xDFFF);
    if (!valid || end - digits.data() != static_cast<ptrdiff_t>(size)) FailFile("a string has a bad escape");
    return size < 4 ? std::string{static_cast<char>(code)} : EncodeUtf8(static_cast<int32_t>(code));
  }

  const std::string_view source_;
  std::string_view rest_;
  size_t counted_ = 0;  // How much of the source `line_` covers.
  int32_t line_ = 1;
  int depth_ = 0;
  int loops_ = 0;
};

}  // namespace

std::vector<Node> Parse(std::string_view source) { return Parser(source).ParseAll(); }

}  // namespace ballast::gotemplate
