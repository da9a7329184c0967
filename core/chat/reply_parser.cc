#include "core/chat/reply_parser.h"

#include <algorithm>
#include <array>

namespace ballast {
namespace {

using Match = ReplyCursor::Match;

// A header in Harmony is such as `<|start|>assistant<|channel|>commentary to=functions.f json<|message|>`.
// The recipient may also come before the channel.
constexpr auto kHeaderStarts =
    std::to_array<std::string_view>({"<|channel|>", "<|start|>", "<|end|>", "to=functions."});
constexpr std::string_view kHeaderEnd = "<|message|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kAnalysisChannel = "<|channel|>analysis";
constexpr size_t kLongestHeader = 512;

// Whether the text starts as a call to one of the tools, letter for letter as the form has it.
Match StartsExactCall(ReplyCursor text, const CallForm& form, std::span<const CallableTool> tools) {
  if (const Match opens = text.Pass(form.before_name); opens != Match::kYes) return opens;
  Match best = Match::kNo;
  for (const CallableTool& tool : tools) {
    ReplyCursor after = text;
    const Match named = after.Pass(tool.name);
    best = std::max(best, named == Match::kYes ? after.Peek(form.after_name) : named);
  }
  return best;
}

}  // namespace

std::string_view ReplyParser::Part::WithoutLayout(std::string_view text) {
  if (!after_mark) return text;
  text.remove_prefix(std::min(text.find_first_not_of(ReplyCursor::kSpaces), text.size()));
  after_mark = text.empty();
  return text;
}

void ReplyParser::Part::Append(std::string_view text, std::string& out) {
  const size_t size = text.find_last_not_of(ReplyCursor::kSpaces) + 1;
  if (size > 0) {
    out.append(spaces).append(text.substr(0, size));
    spaces.clear();
    begun = true;
  }
  spaces += text.substr(size);
}

void ReplyParser::Part::MeetMark() {
  // If the text goes on after the mark, its two parts must not run together.
  if (!begun) spaces.clear();
  if (begun && spaces.empty()) spaces = "\n";
  after_mark = true;
}

ReplyParser::ReplyParser(const ReplyRules& rules, std::pmr::memory_resource* heap)
    : rules_(rules),
      marks_(*rules_.dialect.reasoning),
      heap_(heap),
      state_(rules_.opening == ReplyOpening::kInReasoning ? State::kReasoning : State::kStart),
      unread_(heap),
      pending_(heap),
      reasoning_{.spaces = std::pmr::string(heap), .after_mark = !rules.continued},
      content_{.spaces = std::pmr::string(heap)},
      stops_(rules.stops, rules.cleans_spaces) {
  if (rules_.constrained && rules_.opening == ReplyOpening::kAnswer) state_ = State::kBeforeAnswer;
  if (rules_.dialect.has_channels) {
    if (!rules_.constrained) answer_marks_.push_back(marks_.close);
    return;
  }
  for (const CallForm* form : rules_.dialect.read) {
    if (form == nullptr || rules_.tools.empty()) continue;
    if (!form->mark.empty()) {
      marked_forms_.push_back(form);
      if (!rules_.constrained) answer_marks_.push_back(form->mark);
    } else {
      bare_form_ = form;
    }
  }
}

void ReplyParser::Read(std::string_view more, bool last, ReplyParts& out) {
  if (ended()) return;
  unread_ += more;
  ReplyCursor text(unread_, last);
  while (!ended() && Step(text, out)) {
  }
  unread_.erase(0, unread_.size() - text.rest().size());
}

void ReplyParser::Finish(ReplyParts& out) {
  Read("", true, out);
  const bool is_layout = state_ == State::kAnswerClosed ||
                         (state_ == State::kHeader && pending_.find(kRecipient) == std::string::npos);
  if (!is_layout && !ended()) ReleasePending(out);
  content_.Append(stops_.Finish(), out.content);
  if (!content_.after_mark) out.content += content_.spaces;
  if (!reasoning_.after_mark) out.reasoning += reasoning_.spaces;
}

bool ReplyParser::Step(ReplyCursor& text, ReplyParts& out) {
  if (state_ == State::kCalls) return ReadCalls(text, out);
  if (state_ == State::kStart || state_ == State::kBeforeAnswer || state_ == State::kAnswerClosed)
    pending_ += text.TakeSpaces();
  if (text.empty()) return false;
  switch (state_) {
    case State::kStart:
      return ReadStart(text);
    case State::kHeader:
      return ReadHeader(text, out);
    case State::kReasoning:
      return ReadReasoning(text, out);
    case State::kBeforeAnswer:
      return StartAnswer(text);
    default:
      return ReadAnswer(text, out);
  }
}

bool ReplyParser::ReadStart(ReplyCursor& text) {
  const bool channels = rules_.dialect.has_channels;
  const Match match = channels ? text.PeekAny(kHeaderStarts) : text.Pass(marks_.open);
  if (match == Match::kNotYet) return false;
  if (match == Match::kYes) pending_.clear();
  state_ = match == Match::kNo ? State::kBeforeAnswer : channels ? State::kHeader : State::kReasoning;
  return true;
}

bool ReplyParser::ReadHeader(ReplyCursor& text, ReplyParts& out) {
  pending_ += text.Take(1);
  if (pending_.ends_with(kHeaderEnd)) {
    FollowHeader();
  } else if (pending_.size() >= kLongestHeader) {
    ReleasePending(out);
    state_ = State::kAnswer;
  }
  return true;
}

void ReplyParser::FollowHeader() {
  const std::string_view header = pending_;
  if (const size_t at = header.find(kRecipient); at != std::string_view::npos) {
    const CallForm& form = *rules_.dialect.calls;
    ReplyCursor recipient(header.substr(at + kRecipient.size()), true);
    recipient.Pass(form.before_name);
    StartCalls(form, header.substr(at));
    if (reader_) reader_->SkipToArguments(recipient.TakeUntilOneOf(" <"));
  } else {
    state_ = header.find(kAnalysisChannel) != std::string_view::npos ? State::kReasoning : State::kAnswer;
  }
  pending_.clear();
}

bool ReplyParser::ReadReasoning(ReplyCursor& text, ReplyParts& out) {
  reasoning_.Append(reasoning_.WithoutLayout(text.TakeUntil({&marks_.close, 1})), out.reasoning);
  if (text.Pass(marks_.close) != Match::kYes) return false;
  reasoning_.MeetMark();
  if (rules_.dialect.has_channels) {
    state_ = State::kStart;
    return true;
  }
  content_.MeetMark();
  answer_may_open_ = !marks_.answer_open.empty();
  state_ = State::kBeforeAnswer;
  return true;
}

bool ReplyParser::StartAnswer(ReplyCursor& text) {
  if (answer_may_open_) {
    const Match opens = text.Pass(marks_.answer_open);
    if (opens == Match::kNotYet) return false;
    answer_may_open_ = false;
    answer_opened_ = opens == Match::kYes;
    if (answer_opened_) answer_marks_.push_back(marks_.answer_close);
    return true;
  }
  if (bare_form_ != nullptr && calls_ == 0 && text.front() == '{') {
    const Match call = rules_.constrained ? StartsExactCall(text, *bare_form_, rules_.tools) : Match::kYes;
    if (call == Match::kYes) StartCalls(*bare_form_, "");
    if (call != Match::kNo) return call == Match::kYes;
  }
  const Match calls = StartMarkedCalls(text);
  if (calls == Match::kNo) state_ = State::kAnswer;
  return calls != Match::kNotYet;
}

bool ReplyParser::ReadAnswer(ReplyCursor& text, ReplyParts& out) {
  // The mark that closes an answer is one only if nothing follows it.
  state_ = State::kAnswer;
  ReleasePending(out);
  AddContent(text.TakeUntil(answer_marks_), out);
  if (ended() || text.PeekAny(answer_marks_) != Match::kYes) return false;
  if (rules_.dialect.has_channels) {
    content_.Append(stops_.Finish(), out.content);
    content_.MeetMark();
    state_ = State::kHeader;
  } else if (answer_opened_ && text.Pass(marks_.answer_close) == Match::kYes) {
    pending_ = marks_.answer_close;
    state_ = State::kAnswerClosed;
  } else {
    StartMarkedCalls(text);
  }
  return true;
}

ReplyCursor::Match ReplyParser::StartMarkedCalls(ReplyCursor& text) {
  Match best = Match::kNo;
  for (const CallForm* form : marked_forms_) {
    best = std::max(best, text.Pass(form->mark));
    if (best != Match::kYes) continue;
    StartCalls(*form, form->mark);
    break;
  }
  return best;
}

void ReplyParser::StartCalls(const CallForm& form, std::string_view lead) {
  reader_.emplace(form, rules_.tools, lead, heap_);
  state_ = State::kCalls;
}

bool ReplyParser::ReadCalls(ReplyCursor& text, ReplyParts& out) {
  if (!reader_) return false;
  const CallReader::Event event = reader_->Read(text);
  if (event == CallReader::Event::kBegun) {
    pending_.clear();
    content_.Append(stops_.Finish(), out.content);
    content_.MeetMark();
    in_call_ = true;
    arguments_sent_ = 0;
    out.call_deltas.push_back({.index = calls_, .name = reader_->tool().name});
  }
  if (in_call_ && arguments_sent_ < reader_->arguments().size()) {
    if (out.call_deltas.empty()) out.call_deltas.push_back({.index = calls_});
    out.call_deltas.back().arguments += reader_->arguments().substr(arguments_sent_);
    arguments_sent_ = reader_->arguments().size();
  }
  if (event == CallReader::Event::kWhole) {
    out.tool_calls.push_back({.name = reader_->tool().name, .arguments = std::string(reader_->arguments())});
    in_call_ = false;
    ++calls_;
  }
  if (event == CallReader::Event::kOver) {
    const bool is_content = !reader_->unclaimed().empty();
    pending_ += reader_->unclaimed();
    ReleasePending(out);
    reader_.reset();
    state_ = is_content ? State::kAnswer : rules_.dialect.has_channels ? State::kStart : State::kBeforeAnswer;
  }
  return event != CallReader::Event::kWaiting;
}

void ReplyParser::AddContent(std::string_view text, ReplyParts& out) {
  const std::string certain = stops_.Add(content_.WithoutLayout(text));
  content_.Append(certain, out.content);
  // With no mark to come, spaces need not wait.
  if (answer_marks_.empty() && !content_.after_mark) {
    out.content += content_.spaces;
    content_.spaces.clear();
  }
}

void ReplyParser::ReleasePending(ReplyParts& out) {
  if (!pending_.empty()) AddContent(pending_, out);
  pending_.clear();
}

}  // namespace ballast
