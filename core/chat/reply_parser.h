#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/chat/call_reader.h"
#include "core/chat/chat.h"
#include "core/chat/reply_rules.h"
#include "core/text/text_stream.h"

namespace ballast {

// Tells a reply's reasoning and tool calls from its content, as it is written. The result is the same however
// the text is cut into pieces, and the work is linear in its length.
//
// A call is certain once it has named an offered tool and its arguments begin. What fails before then is
// content. A call that fails later stays a call, with the arguments that it had, which are then not whole
// JSON; what follows the fault is content.
class ReplyParser {
 public:
  // The rules outlive it.
  ReplyParser(const ReplyRules& rules, std::pmr::memory_resource* heap);
  ReplyParser(const ReplyParser&) = delete;
  ReplyParser& operator=(const ReplyParser&) = delete;

  // Each appends what is now certain to `out`. Calls get no ids.
  void Add(std::string_view text, ReplyParts& out) { Read(text, false, out); }
  void Finish(ReplyParts& out);

  // As in TextStream.
  void IgnoreStops(bool on) { stops_.IgnoreStops(on); }

  int64_t calls() const { return calls_; }
  bool in_reasoning() const { return state_ == State::kReasoning; }
  // The rules have ended the reply, so it reads no more.
  bool ended() const { return stops_.stopped() || (rules_.single_call && calls_ > 0); }
  // The stop string that did so, if one did.
  std::string_view stop_text() const { return stops_.stop(); }

 private:
  enum class State : uint8_t {
    kStart,
    kHeader,  // Of a message in a channel.
    kReasoning,
    kBeforeAnswer,
    kAnswer,
    kAnswerClosed,
    kCalls
  };

  // The reasoning or the content. The spaces next to a mark are layout, and not part of either.
  struct Part {
    std::string_view WithoutLayout(std::string_view text);
    // Keeps back the spaces at its end.
    void Append(std::string_view text, std::string& out);
    void MeetMark();

    std::pmr::string spaces;
    bool after_mark = false;
    bool begun = false;
  };

  void Read(std::string_view more, bool last, ReplyParts& out);
  // Each is false if it needs more text.
  bool Step(ReplyCursor& text, ReplyParts& out);
  bool ReadStart(ReplyCursor& text);
  bool ReadHeader(ReplyCursor& text, ReplyParts& out);
  bool ReadReasoning(ReplyCursor& text, ReplyParts& out);
  bool StartAnswer(ReplyCursor& text);
  bool ReadAnswer(ReplyCursor& text, ReplyParts& out);
  bool ReadCalls(ReplyCursor& text, ReplyParts& out);

  void FollowHeader();
  void StartCalls(const CallForm& form, std::string_view lead);
  // If one of their marks is at the cursor.
  ReplyCursor::Match StartMarkedCalls(ReplyCursor& text);
  void AddContent(std::string_view text, ReplyParts& out);
  void ReleasePending(ReplyParts& out);

  const ReplyRules& rules_;
  const ReasoningForm& marks_;
  std::pmr::memory_resource* const heap_;
  std::vector<const CallForm*> marked_forms_;
  const CallForm* bare_form_ = nullptr;
  std::vector<std::string_view> answer_marks_;  // Those that mean something inside an answer.

  State state_;
  bool answer_may_open_ = false;  // With the mark that some dialects have for that.
  bool answer_opened_ = false;
  std::pmr::string unread_;
  std::pmr::string pending_;  // It has been read, and is content unless it turns out to be a mark's.
  Part reasoning_;
  Part content_;
  TextStream stops_;
  std::optional<CallReader> reader_;
  bool in_call_ = false;
  size_t arguments_sent_ = 0;
  int64_t calls_ = 0;  // That are whole.
};

}  // namespace ballast
