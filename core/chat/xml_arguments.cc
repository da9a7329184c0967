#include <array>
#include <utility>

#include "core/chat/argument_readers.h"
#include "core/chat/dialect.h"

namespace ballast {
namespace {

using Match = ReplyCursor::Match;

constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kXmlCallEnd = "</tool_call>";

// A value has no escapes, so its closing tag counts only before another parameter or the end of the call.
Match CallGoesOn(ReplyCursor text) {
  text.PassFewSpaces();
  if (const Match next = text.Peek(kXmlParameter); next != Match::kNo) return next;
  if (text.Pass(kFunctionEnd) == Match::kNotYet) return Match::kNotYet;
  text.PassFewSpaces();
  return text.ended() ? Match::kYes : text.Peek(kXmlCallEnd);
}

}  // namespace

ReadProgress XmlArguments::Step(ReplyCursor& text, std::pmr::string& json) {
  if (text.waits()) return ReadProgress::kWaiting;
  switch (place_) {
    case Place::kStart:
      json += '{';
      place_ = Place::kBetween;
      break;
    case Place::kBetween:
      text.TakeSpaces();
      if (text.PeekAny(std::array{kXmlParameter, kFunctionEnd, kXmlCallEnd}) == Match::kNotYet)
        return ReadProgress::kWaiting;
      if (text.Pass(kFunctionEnd) == Match::kYes || text.Peek(kXmlCallEnd) == Match::kYes) {
        json += '}';
        return ReadProgress::kDone;
      }
      if (text.Pass(kXmlParameter) != Match::kYes) return ReadProgress::kBroken;
      place_ = Place::kKey;
      break;
    case Place::kKey:
      held_ += text.TakeUntilOneOf(">\n");
      if (text.waits()) return ReadProgress::kWaiting;
      json += std::exchange(has_parameters_, true) ? ", \"" : "\"";
      AppendJsonEscaped(held_, json);
      if (text.Pass(">") != Match::kYes) return ReadProgress::kBroken;
      json += "\": ";
      if (const auto found = tool_.parameters.find(std::string_view(held_));
          found != tool_.parameters.end()) {
        types_ = found->second;
      } else {
        types_ = tool_.other_parameters;
      }
      held_.clear();
      place_ = Place::kBeforeValue;
      break;
    case Place::kBeforeValue:
      text.Pass("\n");
      place_ = Place::kHeldValue;
      if (types_ == kStringType) BeginString(json);
      break;
    case Place::kHeldValue:
    case Place::kString:
      return ReadValue(text, json);
  }
  return ReadProgress::kGoing;
}

ReadProgress XmlArguments::ReadValue(ReplyCursor& text, std::pmr::string& json) {
  if (text.ended()) {
    if (place_ == Place::kHeldValue) json += held_;
    return ReadProgress::kBroken;
  }
  ReplyCursor after = text;
  after.Pass("\n");
  Match ends = after.Pass(kXmlParameterEnd);
  if (ends == Match::kYes) ends = CallGoesOn(after);
  if (ends == Match::kNotYet) return ReadProgress::kWaiting;
  if (ends == Match::kNo) {
    AddToValue(text.Take(1), json);
  } else {
    text = after;
    EndValue(json);
  }
  return ReadProgress::kGoing;
}

void XmlArguments::AddToValue(std::string_view text, std::pmr::string& json) {
  constexpr size_t kEnoughToTell = 16;
  if (place_ == Place::kString) {
    AppendJsonEscaped(text, json);
    return;
  }
  held_ += text;
  // A value that may be a string or something else soon shows which.
  if (held_.size() != kEnoughToTell || (types_ & kStringType) == 0) return;
  const std::string_view start = Trimmed(held_);
  if (start.size() > std::string_view("false").size() && (types_ & ~kStringType & JsonTypeAt(start)) == 0)
    BeginString(json);
}

void XmlArguments::BeginString(std::pmr::string& json) {
  json += '"';
  AppendJsonEscaped(held_, json);
  held_.clear();
  place_ = Place::kString;
}

void XmlArguments::EndValue(std::pmr::string& json) {
  if (place_ == Place::kHeldValue) {
    const std::string_view written = JsonWordFor(Trimmed(held_));
    const bool may_be_json =
        (types_ & kStringType) == 0 || (types_ & ~kStringType & JsonTypeAt(written)) != 0;
    if (may_be_json && IsJsonText(written, held_.get_allocator().resource())) {
      json += written;
      held_.clear();
    } else {
      BeginString(json);
    }
  }
  if (place_ == Place::kString) json += '"';
  place_ = Place::kBetween;
}

}  // namespace ballast
