#include "core/chat/call_reader.h"

#include <algorithm>

#include "core/chat/jinja/printing.h"

namespace ballast {
namespace {

using Match = ReplyCursor::Match;

// How much longer than any tool's a name may be, for the spaces around it.
constexpr size_t kNameSlack = 16;
constexpr size_t kLongestCallId = 64;

}  // namespace

CallReader::CallReader(const CallForm& form, std::span<const CallableTool> tools, std::string_view lead,
                       std::pmr::memory_resource* heap)
    : form_(form),
      tools_(tools),
      heap_(heap),
      unclaimed_(lead, heap),
      key_(heap),
      value_(heap),
      arguments_(heap) {}

void CallReader::SkipToArguments(std::string_view name) {
  state_ = FindTool(name) ? State::kBeforeArguments : State::kOver;
}

bool CallReader::FindTool(std::string_view name) {
  const auto found = std::ranges::find(tools_, name, &CallableTool::name);
  tool_ = found == tools_.end() ? nullptr : &*found;
  return tool_ != nullptr;
}

CallReader::Event CallReader::Read(ReplyCursor& text) {
  while (true) {
    const std::string_view before = text.rest();
    const bool claimed = state_ == State::kArguments;
    const Outcome outcome = Step(text);
    if (!claimed) unclaimed_ += before.substr(0, before.size() - text.rest().size());
    // After a call, only punctuation is read until the next one starts.
    if (outcome == Event::kBegun || (begun_ && state_ == State::kAfterCall)) unclaimed_.clear();
    if (outcome) return *outcome;
  }
}

CallReader::Outcome CallReader::Step(ReplyCursor& text) {
  if (state_ == State::kOver) return Event::kOver;
  if (state_ == State::kKnownArguments) {
    state_ = in_object_ ? State::kBeforeKey : State::kAfterCall;
    return Event::kWhole;
  }
  if (state_ == State::kArguments) return ReadArguments(text);
  if (text.empty()) return text.last() ? Event::kOver : Event::kWaiting;
  const bool copies = state_ == State::kKey || state_ == State::kValue || state_ == State::kName;
  if (!copies && !text.TakeSpaces().empty()) return std::nullopt;

  switch (state_) {
    case State::kOpening:
      in_list_ = text.Pass("[") == Match::kYes;
      state_ = State::kBeforeCall;
      return std::nullopt;
    case State::kBeforeCall:
      return StartCall(text);
    case State::kAfterCall:
      return FindNextCall(text);
    case State::kBeforeKey:
      return StartMember(text);
    case State::kColon:
      if (text.Pass(":") != Match::kYes) return Event::kOver;
      state_ = State::kBeforeValue;
      return std::nullopt;
    case State::kBeforeValue:
      return StartValue(text);
    case State::kKey:
    case State::kValue:
      return ReadKeyOrValue(text);
    case State::kName:
      return ReadName(text);
    case State::kAfterName:
    case State::kId:
      return PassNameEnd(text);
    default:
      if (form_.syntax == ArgumentSyntax::kJson && text.front() != '{') return Event::kOver;
      return BeginArguments(form_.syntax);
  }
}

CallReader::Outcome CallReader::StartCall(ReplyCursor& text) {
  tool_ = nullptr;
  begun_ = has_unknown_member_ = false;
  value_.clear();
  arguments_.clear();
  in_object_ = text.Pass("{") == Match::kYes;
  if (in_object_) {
    state_ = State::kBeforeKey;
    return std::nullopt;
  }
  const Match named = form_.is_object() ? Match::kNo : text.Pass(form_.before_name);
  if (named != Match::kYes) return named == Match::kNo ? Event::kOver : Event::kWaiting;
  state_ = State::kName;
  return std::nullopt;
}

// Models write several objects after one mark, with or without a list around them or anything between them.
CallReader::Outcome CallReader::FindNextCall(ReplyCursor& text) {
  if (!form_.end_mark.empty()) {
    const Match ends = text.Pass(form_.end_mark);
    if (ends != Match::kNo) return ends == Match::kYes ? Event::kOver : Event::kWaiting;
  }
  const char next = text.front();
  if (next == ',' || next == ';' || (in_list_ && next == ']')) {
    in_list_ = in_list_ && next != ']';
    text.Take(1);
    return std::nullopt;
  }
  if (!in_list_ && next != '{') return Event::kOver;
  state_ = State::kBeforeCall;
  return std::nullopt;
}

CallReader::Outcome CallReader::StartMember(ReplyCursor& text) {
  if (text.Pass(",") == Match::kYes) return std::nullopt;
  if (text.front() == '"') {
    key_.clear();
    reader_.emplace<JsonCopier>();
    state_ = State::kKey;
    return std::nullopt;
  }
  const bool closed = text.Pass("}") == Match::kYes;
  if (begun_) {
    state_ = State::kAfterCall;
    return std::nullopt;
  }
  // A name alone is a call with no arguments, but only after a mark: otherwise it may well be an answer.
  if (!closed || tool_ == nullptr || has_unknown_member_ || form_.mark.empty()) return Event::kOver;
  arguments_ = "{}";
  in_object_ = false;
  begun_ = true;
  state_ = State::kKnownArguments;
  return Event::kBegun;
}

CallReader::Outcome CallReader::StartValue(ReplyCursor& text) {
  if (!begun_ && tool_ != nullptr && at_arguments_key() && text.front() == '{')
    return BeginArguments(ArgumentSyntax::kJson);
  value_.clear();
  reader_.emplace<JsonCopier>();
  state_ = State::kValue;
  return std::nullopt;
}

CallReader::Outcome CallReader::ReadKeyOrValue(ReplyCursor& text) {
  const ReadProgress progress =
      std::get<JsonCopier>(reader_).Step(text, state_ == State::kKey ? key_ : value_);
  if (progress == ReadProgress::kBroken) return Event::kOver;
  if (progress != ReadProgress::kDone) return std::nullopt;
  if (state_ == State::kValue) return EndMember();
  if (!at_arguments_key() && key_ != R"("name")" && key_ != R"("id")" && key_ != R"("type")")
    has_unknown_member_ = true;
  // An answer in JSON need not wait for its end to be sent.
  if (has_unknown_member_ && !begun_ && form_.mark.empty()) return Event::kOver;
  state_ = State::kColon;
  return std::nullopt;
}

CallReader::Outcome CallReader::EndMember() {
  state_ = State::kBeforeKey;
  if (begun_) return std::nullopt;
  jinja::Sandbox box(heap_, std::ssize(value_));
  const jinja::Value text = value_.starts_with('"') ? jinja::FromJson(value_, box) : jinja::Value();
  if (key_ == R"("name")") {
    if (!text.is_text() || !FindTool(text.text)) return Event::kOver;
  } else if (at_arguments_key()) {
    // Some models put the object in a string, as OpenAI's API does.
    arguments_ = Trimmed(text.is_text() ? text.text : value_);
    if (!arguments_.starts_with('{')) return Event::kOver;
  }
  if (tool_ == nullptr || arguments_.empty()) return std::nullopt;
  begun_ = true;
  state_ = State::kKnownArguments;
  return Event::kBegun;
}

CallReader::Outcome CallReader::ReadName(ReplyCursor& text) {
  const char end = !form_.after_name.empty()                 ? form_.after_name.front()
                   : form_.syntax == ArgumentSyntax::kPython ? '('
                                                             : '{';
  if (text.front() == end) {
    if (!FindTool(Trimmed(value_))) return Event::kOver;
    state_ = State::kAfterName;
    return std::nullopt;
  }
  const auto may_be = [&](const CallableTool& tool) { return value_.size() < tool.name.size() + kNameSlack; };
  if (text.front() == '<' || std::ranges::none_of(tools_, may_be)) return Event::kOver;
  value_ += text.Take(1);
  return std::nullopt;
}

// The model's id is passed over, since the APIs make their own. It may also leave it out.
CallReader::Outcome CallReader::PassNameEnd(ReplyCursor& text) {
  const bool has_id = !form_.after_id.empty();
  Match match = text.Pass(has_id ? form_.after_id : Trimmed(form_.after_name));
  if (match == Match::kYes) {
    state_ = State::kBeforeArguments;
  } else if (match == Match::kNo && state_ == State::kId && value_.size() < kLongestCallId) {
    value_ += text.Take(1);
    return std::nullopt;
  } else if (match == Match::kNo && state_ == State::kAfterName && has_id) {
    match = text.Pass(form_.after_name);
    if (match == Match::kYes) state_ = State::kId;
    value_.clear();
  }
  if (match == Match::kYes) return std::nullopt;
  return match == Match::kNo ? Event::kOver : Event::kWaiting;
}

CallReader::Outcome CallReader::BeginArguments(ArgumentSyntax syntax) {
  if (syntax == ArgumentSyntax::kJson) {
    reader_.emplace<JsonCopier>();
  } else if (syntax == ArgumentSyntax::kXml) {
    reader_.emplace<XmlArguments>(*tool_, heap_);
  } else {
    reader_.emplace<LiteralArguments>(heap_);
  }
  begun_ = true;
  state_ = State::kArguments;
  return Event::kBegun;
}

CallReader::Outcome CallReader::ReadArguments(ReplyCursor& text) {
  const ReadProgress progress =
      std::visit([&](auto& reader) { return reader.Step(text, arguments_); }, reader_);
  if (progress == ReadProgress::kGoing) return std::nullopt;
  if (progress == ReadProgress::kWaiting) return Event::kWaiting;
  // What is left of a broken call is content, but for its end mark.
  if (progress == ReadProgress::kBroken) in_list_ = in_object_ = false;
  state_ = in_object_ ? State::kBeforeKey : State::kAfterCall;
  return Event::kWhole;
}

}  // namespace ballast
