#include "core/chat/reply_parser.h"

#include <algorithm>
#include <random>

#include "core/chat/jinja/operators.h"
#include "core/chat/jinja/printing.h"

namespace ballast {
namespace {

using jinja::Value;

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kEndThink = "</think>";
constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kEndCall = "</tool_call>";
constexpr std::string_view kCalls = "[TOOL_CALLS]";
constexpr std::string_view kArguments = "[ARGS]";
constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kNone = std::string_view::npos;

// Mistral's templates take only nine letters and digits.
std::string NewCallId() {
  std::random_device random;
  std::string id(9, ' ');
  std::ranges::generate(id, [&] { return "abcdefghijklmnopqrstuvwxyz0123456789"[random() % 36]; });
  return id;
}

bool AddCall(const Value& name, Value arguments, jinja::Sandbox& box, std::vector<ToolCall>& calls) {
  if (arguments.is_text()) arguments = jinja::FromJson(arguments.text, box);
  if (!name.is_text() || name.text.empty() || arguments.kind != Value::Kind::kDict) return false;
  calls.push_back({NewCallId(), std::string(name.text), std::string(jinja::ToJson(arguments, {}, box).text)});
  return true;
}

// NAME[ARGS]{...}, one object, or a list of them.
bool AddCalls(std::string_view text, jinja::Sandbox& box, std::vector<ToolCall>& calls) {
  const Value parsed = jinja::FromJson(text, box);
  if (const size_t at = text.find(kArguments); !parsed.defined())
    return at != kNone && AddCall(Value::Literal(Trimmed(text.substr(0, at))),
                                  Value::Literal(text.substr(at + kArguments.size())), box, calls);
  return parsed.truthy() &&
         std::ranges::all_of(
             parsed.is_sequence() ? parsed.items() : std::span(&parsed, 1), [&](const Value& call) {
               const auto member = [&](std::string_view key) {
                 return jinja::Index(call, Value::Literal(key), box);
               };
               return AddCall(member("name"),
                              member(member("parameters").defined() ? "parameters" : "arguments"), box,
                              calls);
             });
}

}  // namespace

bool ReplyParser::IsMark(std::string_view token) {
  return std::ranges::count(std::array{kThink, kEndThink, kCall, kEndCall, kCalls, kArguments}, token) > 0;
}

bool ReplyParser::EndsInReasoning(std::string_view prompt) {
  return prompt.substr(0, prompt.find_last_not_of(kSpace) + 1).ends_with(kThink);
}

void ReplyParser::Add(std::string_view text, ReplyParts& out) {
  held_ += text;
  while (Step(false, out)) {
  }
}

void ReplyParser::Finish(ReplyParts& out) {
  while (Step(true, out)) {
  }
}

bool ReplyParser::ReadCalls(std::string_view text, ReplyParts& out) {
  std::vector<ToolCall> calls;
  try {
    jinja::Sandbox box(heap_, std::ssize(text));
    const bool several = text.starts_with(kCalls);
    while (!text.empty()) {
      if (several) text.remove_prefix(kCalls.size());
      const std::string_view part = text.substr(0, several ? text.find(kCalls) : kNone);
      if (!AddCalls(part, box, calls)) return false;
      text.remove_prefix(part.size());
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNoRoom) throw;
    return false;
  }
  const auto offered = [&](const ToolCall& call) { return std::ranges::count(rules_.tools, call.name) > 0; };
  if (!std::ranges::all_of(calls, offered)) return false;
  calls_ += std::ssize(calls);
  std::ranges::move(calls, std::back_inserter(out.tool_calls));
  return !calls.empty();
}

std::string_view ReplyParser::MoveUpTo(std::initializer_list<std::string_view> marks, bool last,
                                       std::string& to) {
  const std::string_view held = held_;
  std::string_view found;
  size_t at = 0;
  for (; at < held.size(); ++at) {
    const std::string_view rest = held.substr(at);
    const auto* mark = std::ranges::find_if(marks, [&](std::string_view each) {
      return rest.starts_with(each) || (!last && each.starts_with(rest));
    });
    if (mark == marks.end()) continue;
    if (rest.starts_with(*mark)) found = *mark;
    break;
  }
  const size_t certain = last && found.empty() ? at : held.substr(0, at).find_last_not_of(kSpace) + 1;
  to += held.substr(0, certain);
  held_.erase(0, certain);
  return found;
}

bool ReplyParser::Step(bool last, ReplyParts& out) {
  const size_t space = std::min(held_.find_first_not_of(kSpace), held_.size());
  const std::string_view text = std::string_view(held_).substr(space);
  if (held_.empty() || (text.empty() && !last)) return false;
  switch (state_) {
    case State::kStart:
      if (!last && text.size() < kThink.size() && kThink.starts_with(text)) return false;
      state_ = text.starts_with(kThink)                   ? State::kBeforeReasoning
               : rules_.untagged && text.starts_with('{') ? State::kTrailingCalls
                                                          : State::kContent;
      if (state_ == State::kBeforeReasoning) held_.erase(0, space + kThink.size());
      return true;
    case State::kBeforeReasoning:
    case State::kBeforeContent:
      state_ = state_ == State::kBeforeReasoning          ? State::kReasoning
               : rules_.untagged && text.starts_with('{') ? State::kTrailingCalls
                                                          : State::kContent;
      held_.erase(0, space);
      return true;
    case State::kReasoning:
      if (MoveUpTo({kEndThink}, last, out.reasoning).empty()) return false;
      held_.erase(0, held_.find(kEndThink) + kEndThink.size());
      state_ = State::kBeforeContent;
      return true;
    case State::kContent: {
      if (rules_.tools.empty()) {
        out.content += held_;
        held_.clear();
        return false;
      }
      const std::string_view mark = MoveUpTo({kCall, kCalls}, last, out.content);
      if (!mark.empty()) state_ = mark == kCall ? State::kTaggedCall : State::kTrailingCalls;
      return !mark.empty();
    }
    case State::kTaggedCall: {
      const size_t end = text.find(kEndCall);
      if (end == kNone && !last) return false;
      const size_t size = end == kNone ? held_.size() : space + end + kEndCall.size();
      state_ =
          ReadCalls(text.substr(0, end).substr(kCall.size()), out) ? State::kBeforeContent : State::kContent;
      if (state_ == State::kContent) out.content.append(held_, 0, size);
      held_.erase(0, size);
      return true;
    }
    case State::kTrailingCalls:
      if (last && !ReadCalls(text, out)) out.content += held_;
      if (last) held_.clear();
      break;
  }
  return false;
}

}  // namespace ballast
