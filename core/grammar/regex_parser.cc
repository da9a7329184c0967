#include "core/grammar/regex_parser.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/base/format.h"
#include "core/base/units.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

using RegexKind = RegexNode::Kind;

constexpr int64_t kLongestRegex = 4 * kKiB;
constexpr int kDeepestGroup = 32;
constexpr int64_t kLargestRepeat = 100'000;

// It never leaves this file.
struct RegexProblem {
  std::string what;
};

// The characters that a class has in every dialect, and those that it has in any.
struct ClassReading {
  static ClassReading Exactly(const CharacterSet& set) { return {set, set}; }
  ClassReading Negated() const { return {maybe.Complement(), sure.Complement()}; }

  CharacterSet sure;
  CharacterSet maybe;
};

std::optional<ClassReading> NamedClass(char letter) {
  const auto with = [](const CharacterSet& sure, CharacterSet more) {
    more.Add(sure);
    return ClassReading{sure, more};
  };
  const CharacterSet beyond_ascii = CharacterSet{{0, 0x7F}}.Complement();
  switch (letter) {
    case 'd':
      return with({{'0', '9'}}, beyond_ascii);
    case 'w':
      return with({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, beyond_ascii);
    case 's': {
      CharacterSet spaces{{0x1C, 0x1F}, {0x2000, 0x200A}, {0x2028, 0x2029}};
      for (const int32_t code : {0x85, 0xA0, 0x1680, 0x202F, 0x205F, 0x3000, 0xFEFF})
        spaces.Add(CharacterSet::Of(code));
      return with({{'\t', '\r'}, {' ', ' '}}, spaces);
    }
    case 'D':
    case 'W':
    case 'S':
      return NamedClass(static_cast<char>(letter - 'A' + 'a'))->Negated();
    default:
      return std::nullopt;
  }
}

class RegexParser {
 public:
  explicit RegexParser(std::string_view text) : text_(text) {}

  RegexNode Parse() {
    RegexNode node = Choice(0);
    if (!AtEnd()) Refuse("a ) that closes nothing");
    return node;
  }

 private:
  bool AtEnd() const { return at_ == text_.size(); }
  bool Sees(std::string_view start) const { return text_.substr(at_).starts_with(start); }
  bool Take(std::string_view start) {
    if (!Sees(start)) return false;
    at_ += start.size();
    return true;
  }
  int32_t TakeCharacter() {
    const Utf8Char next = FirstChar(text_.substr(at_));
    at_ += next.size;
    return next.code;
  }
  std::optional<int64_t> TakeNumber(int base, size_t most_digits) {
    uint64_t value = 0;
    const std::string_view rest = text_.substr(at_, most_digits);
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value, base);
    if (error != std::errc()) return std::nullopt;
    at_ += end - rest.data();
    return value;
  }

  [[noreturn]] void Refuse(std::string_view what) const {
    const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    const int64_t place = 1 + std::ranges::count_if(text_.substr(0, item_), begins_character);
    throw RegexProblem{Format("{} at character {}", what, place)};
  }

  RegexNode Choice(int depth) {
    if (depth > kDeepestGroup) Refuse(Format("groups that are nested more than {} deep", kDeepestGroup));
    RegexNode choice{.kind = RegexKind::kChoice};
    do {
      RegexNode& sequence = choice.parts.emplace_back();
      while (!AtEnd() && !Sees("|") && !Sees(")")) sequence.parts.push_back(Repeated(Atom(depth)));
    } while (Take("|"));
    item_ = at_;
    if (choice.parts.size() == 1) return std::move(choice.parts[0]);
    return choice;
  }

  std::optional<CountRange> Quantifier() {
    item_ = at_;
    if (Take("*")) return CountRange{};
    if (Take("+")) return CountRange{.least = 1};
    if (Take("?")) return CountRange{0, 1};
    if (Sees("{,")) Refuse("a count with no lower bound");
    if (!Take("{")) return std::nullopt;
    constexpr size_t kDigits = 18;
    const std::optional<int64_t> least = TakeNumber(10, kDigits);
    const std::optional<int64_t> most = Take(",") ? TakeNumber(10, kDigits) : least;
    if (!least || !Take("}")) {
      at_ = item_;  // The brace stands for itself.
      return std::nullopt;
    }
    if (most.value_or(*least) > kLargestRepeat) Refuse(Format("a count above {}", kLargestRepeat));
    if (most && *most < *least) Refuse("counts that are out of order");
    return CountRange{*least, most.value_or(CountRange::kAny)};
  }

  RegexNode Repeated(RegexNode atom) {
    const std::optional<CountRange> times = Quantifier();
    if (!times) return atom;
    if (Sees("+")) Refuse("a possessive quantifier");
    Take("?");  // A lazy quantifier matches the same texts.
    return RegexNode::Repeat(std::move(atom), *times);
  }

  RegexNode Atom(int depth) {
    if (Quantifier()) Refuse("a quantifier with nothing to repeat");
    if (Take("^") || Take("\\A")) return {.kind = RegexKind::kStart};
    if (Take("$") || Take("\\Z") || Take("\\z")) return {.kind = RegexKind::kEnd};
    if (Take("(")) return Group(depth);
    if (Take("."))
      return RegexNode::Character(CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}.Complement());
    const CharacterSet set = (Take("[") ? Class() : Member()).sure.Without({{0xD800, 0xDFFF}});
    if (set.empty()) Refuse("a class with no usable character");
    return RegexNode::Character(set);
  }

  RegexNode Group(int depth) {
    const size_t start = item_;
    if (Sees("?=") || Sees("?!")) Refuse("a look-ahead");
    if (Sees("?<=") || Sees("?<!")) Refuse("a look-behind");
    if (Sees("?P=")) Refuse("a back-reference");
    if (Take("?<") || Take("?P<")) {
      at_ = std::min(text_.find_first_of(">()[\\", at_), text_.size());
      if (!Take(">")) Refuse("a group's name that is not closed");
    } else if (!Take("?:") && Sees("?")) {
      Refuse("a flag or a special group");
    }
    RegexNode inside = Choice(depth + 1);
    item_ = start;
    if (!Take(")")) Refuse("a ( that is not closed");
    return inside;
  }

  ClassReading Class() {
    const bool negated = Take("^");
    if (Sees("]")) Refuse("a class that is empty or begins with a bare ]");
    ClassReading all;
    while (!Take("]")) {
      if (AtEnd()) Refuse("a [ that is not closed");
      if (Sees("[:")) Refuse("a POSIX class");
      ClassReading member = Member();
      if (member.maybe.size() == 1 && !Sees("-]") && Take("-") && !AtEnd()) {
        const CharacterSet last = Member().maybe;
        const CharacterSet::Range range{member.maybe.ranges()[0].first, last.ranges()[0].first};
        if (last.size() != 1 || range.first > range.last) Refuse("a class with a malformed range");
        member = ClassReading::Exactly({range});
      }
      all.sure.Add(member.sure);
      all.maybe.Add(member.maybe);
    }
    return negated ? all.Negated() : all;
  }

  // One character, or an escape.
  ClassReading Member() {
    if (!Take("\\")) return ClassReading::Exactly(CharacterSet::Of(TakeCharacter()));
    if (AtEnd()) Refuse("a \\ that escapes nothing");
    if (const std::optional<ClassReading> named = NamedClass(text_[at_])) {
      ++at_;
      return *named;
    }
    return ClassReading::Exactly(CharacterSet::Of(Escaped()));
  }

  int32_t Escaped() {
    const int32_t code = TakeCharacter();
    if (code >= 0x80) return code;
    const auto letter = static_cast<char>(code);
    if (const size_t index = std::string_view("tnvfr").find(letter); index != std::string_view::npos)
      return static_cast<int32_t>('\t' + index);
    if (letter == 'x' || letter == 'u') {
      const size_t digits = letter == 'x' ? 2 : 4;
      const size_t start = at_;
      const std::optional<int64_t> value = TakeNumber(16, digits);
      if (at_ != start + digits) Refuse(Format("a \\{} without {} hexadecimal digits", letter, digits));
      return static_cast<int32_t>(*value);
    }
    if (letter == 'b' || letter == 'B') Refuse("a word boundary");
    if (letter == 'p' || letter == 'P') Refuse("a Unicode property");
    if (letter == 'k' || (letter >= '1' && letter <= '9')) Refuse("a back-reference");
    if (letter != '_' && NamedClass('w')->sure.Contains(code)) Refuse(Format("the escape \\{}", letter));
    return code;
  }

  const std::string_view text_;
  size_t at_ = 0;
  size_t item_ = 0;  // Where what is being read begins.
};

bool HasAnchor(const RegexNode& node, RegexKind anchor) {
  return node.kind == anchor ||
         std::ranges::any_of(node.parts, [&](const RegexNode& part) { return HasAnchor(part, anchor); });
}

// Takes out the anchors at one end. Wherever that end has none, any text may come there if `match` says so.
void ResolveAnchors(RegexNode& node, RegexKind anchor, RegexMatch match) {
  const bool at_start = anchor == RegexKind::kStart;
  if (node.kind == anchor) {
    node = {};
  } else if (!HasAnchor(node, anchor)) {
    if (match == RegexMatch::kWhole) return;
    RegexNode padded;
    padded.parts.push_back(std::move(node));
    padded.parts.insert(at_start ? padded.parts.begin() : padded.parts.end(),
                        RegexNode::Repeat(RegexNode::Character(CharacterSet::All()), {}));
    node = std::move(padded);
  } else if (node.kind == RegexKind::kChoice) {
    for (RegexNode& part : node.parts) ResolveAnchors(part, anchor, match);
  } else if (node.kind == RegexKind::kSequence) {
    ResolveAnchors(at_start ? node.parts.front() : node.parts.back(), anchor, match);
  }
}

}  // namespace

std::variant<RegexNode, std::string> ParseRegex(std::string_view text, RegexMatch match, Ebnf& grammar) {
  if (std::ssize(text) > kLongestRegex) return Format("more than {} bytes", kLongestRegex);
  if (ValidUtf8Prefix(text) != text.size()) return "bytes that are not UTF-8";
  grammar.Spend(4 * static_cast<int64_t>(sizeof(RegexNode)) * (std::ssize(text) + 2));
  RegexNode node;
  try {
    node = RegexParser(text).Parse();
  } catch (const RegexProblem& problem) {
    return problem.what;
  }
  for (const RegexKind anchor : {RegexKind::kStart, RegexKind::kEnd}) {
    ResolveAnchors(node, anchor, match);
    if (HasAnchor(node, anchor)) return "an anchor that is not at its start or end";
  }
  return node;
}

}  // namespace ballast
