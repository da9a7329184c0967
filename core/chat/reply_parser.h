#pragma once

#include <memory_resource>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/chat/chat.h"

namespace ballast {

// Which calls a reply may make.
struct CallRules {
  std::vector<std::string> tools;  // By name.
  bool untagged = false;           // A reply that is nothing but JSON may be a call.
};

// Tells a streamed reply's reasoning and tool calls from its content, however it is cut into pieces. It knows
// <think> at the start, and calls as <tool_call>{...}</tool_call>, after [TOOL_CALLS], or as a reply that is
// nothing but JSON. What turns out not to be a call that the rules allow is content.
class ReplyParser {
 public:
  // Whether a special token, which is otherwise left out of the text, means something here.
  static bool IsMark(std::string_view token);
  // Whether a prompt has opened the reasoning itself.
  static bool EndsInReasoning(std::string_view prompt);

  ReplyParser(bool in_reasoning, CallRules rules, std::pmr::memory_resource* heap)
      : state_(in_reasoning ? State::kBeforeReasoning : State::kStart),
        rules_(std::move(rules)),
        heap_(heap),
        held_(heap) {}

  // Each appends what is now certain to `out`.
  void Add(std::string_view text, ReplyParts& out);
  void Finish(ReplyParts& out);

  int64_t calls() const { return calls_; }

 private:
  enum class State : uint8_t {
    kStart,
    kBeforeReasoning,
    kReasoning,
    kBeforeContent,
    kContent,
    kTaggedCall,
    kTrailingCalls
  };

  // False if it needs more text.
  bool Step(bool last, ReplyParts& out);
  // Moves text to `to`, up to the first of the marks and the space before it. Returns that mark, or nothing.
  std::string_view MoveUpTo(std::initializer_list<std::string_view> marks, bool last, std::string& to);
  bool ReadCalls(std::string_view text, ReplyParts& out);

  State state_;
  const CallRules rules_;
  std::pmr::memory_resource* heap_;
  std::pmr::string held_;
  int64_t calls_ = 0;
};

}  // namespace ballast
