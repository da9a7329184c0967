#include "core/grammar/regex_rules.h"

#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/utf8.h"

namespace ballast {
namespace {

std::string RangesText(const CharacterSet& set) {
  const auto spelt = [](int32_t code) {
    const bool plain = (code >= '0' && code <= '9') || (code >= 'a' && code <= 'z');
    if (plain) return EncodeUtf8(code);
    return code > 0xFFFF ? Format("\\U{:08x}", code) : Format("\\u{:04x}", code);
  };
  std::string text;
  for (const auto [first, last] : set.ranges())
    text += first == last ? spelt(first) : spelt(first) + "-" + spelt(last);
  return text;
}

// XGrammar works out beforehand which tokens fit at each place of a rule, but only as far as that rule's end.
// A token that goes further is tried anew at every step. So each part is written together with all that
// follows it, and no rule ends before the text does.
class RegexWriter {
 public:
  // The alternatives for the rest of the text.
  using Ways = std::vector<std::string>;

  RegexWriter(Ebnf& grammar, const TextSetting& setting) : grammar_(grammar), setting_(setting) {}

  Ways Write(const RegexNode& node, Ways next) {
    constexpr int64_t kVisitBytes = 64;
    grammar_.Spend(kVisitBytes);
    if (node.kind == RegexNode::Kind::kCharacter) return Prefixed(Spellings(node.set), next);
    if (node.kind == RegexNode::Kind::kRepeat) return Repeat(node.parts[0], node.times, std::move(next));
    if (node.kind == RegexNode::Kind::kSequence) {
      for (size_t i = node.parts.size(); i-- > 0;) next = Write(node.parts[i], std::move(next));
      return next;
    }
    Ways all;
    for (const RegexNode& part : node.parts) {
      for (std::string& way : Write(part, next)) all.push_back(std::move(way));
    }
    return Few(std::move(all));
  }

  // As one expression that is short enough to be repeated.
  std::string One(const Ways& ways) {
    constexpr size_t kShort = 64;
    return ways.size() == 1 && ways[0].size() <= kShort ? ways[0] : grammar_.Rule(Ebnf::Either(ways));
  }

 private:
  Ways Few(Ways ways) {
    constexpr size_t kFew = 6;
    return ways.size() <= kFew ? std::move(ways) : Ways{One(ways)};
  }

  Ways Both(Ways first, const Ways& second) {
    first.insert(first.end(), second.begin(), second.end());
    return Few(std::move(first));
  }

  Ways Prefixed(Ways starts, const Ways& next) {
    const std::string rest = One(next);
    for (std::string& start : starts) {
      start += " " + rest;
      grammar_.Spend(std::ssize(start));
    }
    return starts;
  }

  // The set's characters as they are, and as escapes. One of the two may be missing.
  Ways Spellings(const CharacterSet& set) const {
    Ways ways;
    if (const CharacterSet plain = set.Without(setting_.barred); !plain.empty())
      ways.push_back(CharacterExpression(plain));
    constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
    constexpr std::string_view kLetters = "\"\\bfnrt";
    CharacterSet letters;
    for (size_t i = 0; i < kEscaped.size() && setting_.escapes; ++i) {
      if (set.Contains(kEscaped[i])) letters.Add(CharacterSet::Of(kLetters[i]));
    }
    if (!letters.empty()) ways.push_back(Ebnf::Literal("\\") + " " + CharacterExpression(letters));
    if (ways.empty()) {
      FailArgument("a pattern needs the character U+{:04X}, which cannot be written there",
                   set.ranges()[0].first);
    }
    return ways;
  }

  Ways Repeat(const RegexNode& part, CountRange times, Ways next) {
    if (part.kind == RegexNode::Kind::kCharacter && IsWorthCounting(part.set, times))
      return Counted(part.set, times, next);
    Ways rest = next;
    if (times.bounded()) {
      for (int64_t i = times.least; i < times.most; ++i) rest = Both(Write(part, rest), next);
    } else if (part.kind == RegexNode::Kind::kCharacter) {
      rest = {grammar_.Loop(Spellings(part.set), Ebnf::Either(next))};
    } else {
      rest = {grammar_.NewName()};
      grammar_.Define(rest[0], Ebnf::Either(Both(Write(part, rest), next)));
    }
    for (int64_t i = 0; i < times.least; ++i) rest = Write(part, std::move(rest));
    return rest;
  }

  // Each place where most words fit takes a pass over the vocabulary to compile. A count takes only a few.
  bool IsWorthCounting(const CharacterSet& set, CountRange times) const {
    constexpr int64_t kHexDigits = 22;
    const int64_t size = set.Without(setting_.barred).size();
    const int64_t places = times.bounded() ? times.most : times.least;
    return size > 0 && places > (size > kHexDigits ? 2 : 32);
  }

  // XGrammar counts only a negated class that a literal follows, so escapes cannot be among what is counted.
  Ways Counted(const CharacterSet& set, CountRange times, Ways next) {
    if (const Ways spellings = Spellings(set); !times.bounded() && spellings.size() > 1)
      next = Both(Prefixed({spellings[1]}, {grammar_.Loop(spellings, Ebnf::Either(next))}), next);
    const std::string counted =
        Format("[^{}]{{{},{}}} ", RangesText(set.Without(setting_.barred).Complement()), times.least,
               times.bounded() ? std::to_string(times.most) : "");
    for (std::string& way : next) {
      way.insert(0, counted);
      grammar_.Spend(std::ssize(way));
    }
    return next;
  }

  Ebnf& grammar_;
  const TextSetting& setting_;
};

}  // namespace

std::string CharacterExpression(const CharacterSet& set) {
  if (set.size() == 1) return Ebnf::Literal(EncodeUtf8(set.ranges()[0].first));
  return "[" + RangesText(set) + "]";
}

std::string AddRegex(Ebnf& grammar, const RegexNode& regex, const TextSetting& setting) {
  TextSetting writable = setting;
  writable.barred.Add({{0xD800, 0xDFFF}});  // UTF-8 has no surrogates.
  RegexWriter writer(grammar, writable);
  return writer.One(writer.Write(regex, {Ebnf::Literal(setting.closing)}));
}

}  // namespace ballast
