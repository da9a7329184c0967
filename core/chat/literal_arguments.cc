#include <array>
#include <charconv>
#include <utility>

#include "core/base/utf8.h"
#include "core/chat/argument_readers.h"
#include "core/chat/dialect.h"

namespace ballast {
namespace {

using Match = ReplyCursor::Match;

// Each comes before those that it starts with.
constexpr auto kQuotes = std::to_array<std::string_view>({kGemmaQuote, R"(""")", "'''", "\"", "'"});

// Reads the escape at the cursor, as Python does. False if it needs more text.
bool ReadEscape(ReplyCursor& text, std::pmr::string& json) {
  constexpr std::string_view kLetters = "\\'\"/abfnrtv";
  constexpr std::string_view kMeanings = "\\'\"/\a\b\f\n\r\t\v";
  const std::string_view after = text.rest().substr(1);
  const char letter = after.empty() ? '\0' : after.front();
  const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  const bool octal = letter >= '0' && letter <= '7';
  if (!text.last() && after.size() < (octal ? 3 : 1 + hex_digits)) return false;

  if (const size_t at = kLetters.find(letter); at != std::string_view::npos || letter == '\n') {
    if (letter != '\n') AppendJsonEscaped(kMeanings.substr(at, 1), json);
    text.Take(2);
    return true;
  }
  const std::string_view digits = hex_digits > 0 ? after.substr(1, hex_digits) : after.substr(0, 3);
  uint32_t code = 0;
  const auto read = static_cast<size_t>(
      std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr -
      digits.data());
  if (!octal && (hex_digits == 0 || read < hex_digits || code > 0x10FFFF)) {
    AppendJsonEscaped(text.Take(1), json);  // It is no escape, so the backslash stays.
    return true;
  }
  text.Take((octal ? 1 : 2) + read);
  if (code >= 0xD800 && code <= 0xDFFF) {
    json += Format("\\u{:04x}", code);  // Half of a pair.
  } else {
    AppendJsonEscaped(EncodeUtf8(static_cast<int32_t>(code)), json);
  }
  return true;
}

// LFM2's templates escape nothing, so its models may leave a quote bare inside a string. One that closes a
// value is followed by a comma or the closing bracket.
Match ValueEnds(ReplyCursor text, char closer) {
  text.PassFewSpaces();
  if (text.empty()) return text.last() ? Match::kYes : Match::kNotYet;
  return text.front() == ',' || text.front() == closer ? Match::kYes : Match::kNo;
}

}  // namespace

ReadProgress LiteralArguments::Step(ReplyCursor& text, std::pmr::string& json) {
  if (text.waits()) return ReadProgress::kWaiting;
  if (!word_.empty()) return ReadWord(text, json);
  if (text.ended()) return ReadProgress::kBroken;
  if (!quote_.empty()) return ReadString(text, json);
  if (!text.TakeSpaces().empty()) return ReadProgress::kGoing;

  if ((next_ == Next::kItem || next_ == Next::kComma) && text.front() == closers_.back()) {
    text.Take(1);
    json += in_object() ? '}' : ']';
    closers_.pop_back();
    next_ = Next::kComma;
    owes_comma_ = false;
    return closers_.empty() ? ReadProgress::kDone : ReadProgress::kGoing;
  }
  switch (next_) {
    case Next::kItem:
      if (std::exchange(owes_comma_, false)) json += ", ";
      next_ = in_object() ? Next::kKey : Next::kValue;
      break;
    case Next::kKey:
    case Next::kValue:
      return BeginKeyOrValue(text, json);
    case Next::kColon:
      if (text.front() != ':' && text.front() != '=') return ReadProgress::kBroken;
      text.Take(1);
      json += ": ";
      next_ = Next::kValue;
      break;
    case Next::kComma:
      if (text.Pass(",") != Match::kYes) return ReadProgress::kBroken;
      owes_comma_ = true;
      next_ = Next::kItem;
      break;
  }
  return ReadProgress::kGoing;
}

ReadProgress LiteralArguments::BeginKeyOrValue(ReplyCursor& text, std::pmr::string& json) {
  for (const std::string_view quote : kQuotes) {
    const Match match = text.Pass(quote);
    if (match == Match::kNotYet) return ReadProgress::kWaiting;
    if (match == Match::kNo) continue;
    quote_ = quote;
    json += '"';
    return ReadProgress::kGoing;
  }
  const size_t bracket = std::string_view("([{").find(text.front());
  if (bracket == std::string_view::npos || next_ == Next::kKey) return ReadWord(text, json);
  text.Take(1);
  closers_ += ")]}"[bracket];
  json += in_object() ? '{' : '[';
  next_ = Next::kItem;
  return ReadProgress::kGoing;
}

ReadProgress LiteralArguments::ReadWord(ReplyCursor& text, std::pmr::string& json) {
  word_ += text.TakeUntilOneOf(next_ == Next::kKey ? ",()[]{}<:=" : ",()[]{}<");
  if (text.waits()) return ReadProgress::kWaiting;
  if (word_.empty()) return ReadProgress::kBroken;
  const std::string_view word = Trimmed(word_);
  if (next_ == Next::kValue && IsJsonText(JsonWordFor(word), word_.get_allocator().resource())) {
    json += JsonWordFor(word);
  } else {
    json += '"';
    AppendJsonEscaped(word, json);
    json += '"';
  }
  word_.clear();
  EndKeyOrValue();
  return ReadProgress::kGoing;
}

ReadProgress LiteralArguments::ReadString(ReplyCursor& text, std::pmr::string& json) {
  const bool raw = quote_ == kGemmaQuote;
  if (!raw && text.front() == '\\')
    return ReadEscape(text, json) ? ReadProgress::kGoing : ReadProgress::kWaiting;
  ReplyCursor after = text;
  Match closes = after.Pass(quote_);
  if (closes == Match::kYes && !raw && next_ == Next::kValue) closes = ValueEnds(after, closers_.back());
  if (closes == Match::kNotYet) return ReadProgress::kWaiting;
  if (closes == Match::kNo) {
    AppendJsonEscaped(text.Take(1), json);
    return ReadProgress::kGoing;
  }
  text = after;
  json += '"';
  quote_ = "";
  EndKeyOrValue();
  return ReadProgress::kGoing;
}

}  // namespace ballast
