#include "core/tasks/embed/span_job.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/estimate/footprint.h"
#include "core/tasks/embed/answer_spans.h"
#include "core/tasks/embed/encoder_job.h"
#include "core/tasks/embed/labelled_spans.h"
#include "core/tasks/input_bytes.h"
#include "core/tasks/kept_input.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

// Bounds on what one span takes beside its strings: while spans are sorted and merged, and in a copy of the
// reply.
constexpr int64_t kCandidateBytes = 256;
constexpr int64_t kSpanBytes = 128;

int64_t BytesCovered(const TextWindow& window) {
  if (window.places.empty()) return 0;
  const uint32_t begin = window.places.front().range.begin;
  return std::max(begin, window.places.back().range.end) - begin;
}

// Every token may be a span, and several tokens may stand for one character.
int64_t LabellingBytes(const SpanInput& input, std::span<const std::string> labels) {
  constexpr int64_t kLongestChar = 4;
  const int64_t label = std::ssize(std::ranges::max(labels, {}, &std::string::size));
  int64_t bytes = 0;
  for (const TextWindow& window : input.windows) {
    const int64_t tokens = std::ssize(window.ids);
    bytes += tokens * kCandidateBytes +
             kReplyCopies * ((tokens + 1) * (kSpanBytes + label + kLongestChar) + BytesCovered(window));
  }
  return bytes;
}

// An answer may be as long as a window.
int64_t AnsweringBytes(const SpanInput& input, const QuestionAnswering& answering) {
  std::vector<int64_t> longest(input.texts.size());
  for (const TextWindow& window : input.windows)
    longest[window.text_index] = std::max(longest[window.text_index], BytesCovered(window));
  int64_t bytes =
      input.count() * MostCandidates(answering) * kCandidateBytes + kReplyCopies * std::ranges::max(longest);
  for (const int64_t answer : longest)
    bytes += kReplyCopies * (kSpanBytes + answering.top_k * (kSpanBytes + answer));
  return bytes;
}

std::vector<Span> SpansIn(std::string_view text, const std::vector<Candidate>& candidates) {
  std::vector<Span> spans;
  spans.reserve(candidates.size());
  TextRange previous;
  int64_t start = 0;  // Counted from the span before, so that spans in order take one pass over the text.
  for (const auto& [range, score, label] : candidates) {
    start += range.begin >= previous.begin ? CountChars(TextRange{previous.begin, range.begin}.In(text))
                                           : -CountChars(TextRange{range.begin, previous.begin}.In(text));
    previous = range;
    spans.push_back({.label = std::string(label),
                     .score = score,
                     .text = std::string(range.In(text)),
                     .start = start,
                     .end = start + CountChars(range.In(text)),
                     .start_byte = range.begin,
                     .end_byte = range.end});
  }
  return spans;
}

struct PreparedSpans : SpanInput {
  using SpanInput::SpanInput;

  EncoderNeeds needs;
};

class SpanJob final : public EncoderJob {
 public:
  SpanJob(const JobServices& services, SpanRequest request, Caller& caller,
          std::function<void(FoundSpans)> send)
      : EncoderJob(services, caller), request_(std::move(request)), send_(std::move(send)) {}

  Admission Start(bool its_turn) override {
    const auto acquire = [&] { return AcquireVersion(services_.registry, request_.model, opening_); };
    const auto plan = [&](const Model& model) -> KeptInput<PreparedSpans>::Recipe {
      return {InputBytes(request_), [this, &model] { return Prepare(model); }};
    };
    const auto admit = [&](const Lease& model, std::unique_ptr<PreparedSpans>& input) {
      if (!Commit(*model, *input, input->needs, "finding spans in", its_turn)) return false;
      model_ = model;
      input_ = std::move(input);
      return true;
    };
    const Admission admission = prepared_.Try(acquire, plan, admit);
    if (admission != Admission::kStarted) return admission;

    result_.tokens = std::ssize(input_->ids);
    result_.of_texts.reserve(request_.texts.size());
    to_run_.resize(input_->count());
    std::iota(to_run_.begin(), to_run_.end(), 0);
    Enter(services_.lanes);
    return Admission::kStarted;
  }

 private:
  // Null if it labels tokens.
  const QuestionAnswering* answering() const { return std::get_if<QuestionAnswering>(&request_.task); }
  const SpanLabelling& labelling() const { return std::get<SpanLabelling>(request_.task); }

  void Check(const Model& model) const {
    const bool answers = answering() != nullptr;
    if (model.network().task != (answers ? Task::kAnswer : Task::kClassifyTokens)) {
      FailArgument("model {} is {}, and does not {}; that takes a model whose architecture ends in {}",
                   Quoted(model.name()), DescribeUse(model), answers ? "answer questions" : "classify tokens",
                   answers ? "ForQuestionAnswering" : "ForTokenClassification");
    }
    if (request_.texts.empty()) FailArgument("there is nothing to {}", answers ? "answer" : "classify");
    if (answers) {
      CheckAnswering(*answering(), request_.texts);
    } else {
      CheckLabelling(labelling(), model.scoring().labels);
    }
  }

  std::unique_ptr<PreparedSpans> Prepare(const Model& model) const {
    Check(model);
    auto input = std::make_unique<PreparedSpans>(request_, model, services_.memory);
    input->needs = {*input, answering() != nullptr ? AnsweringBytes(*input, *answering())
                                                   : LabellingBytes(*input, model.scoring().labels)};
    return input;
  }

  const EncoderInput& input() const override { return *input_; }

  void TakeOutputs(std::span<const Output> outputs) override {
    const std::pmr::vector<TextWindow>& windows = input_->windows;
    for (const Output& output : outputs) {
      const TextWindow& window = windows[output.index];
      if (answering() != nullptr) {
        FindAnswers(*answering(), window, output.scores, candidates_);
      } else {
        FindLabelledSpans(labelling(), *model_, window, output.scores, candidates_);
      }
      const int64_t next = output.index + 1;
      if (next == std::ssize(windows) || windows[next].text_index != window.text_index) EndText(window);
    }
  }

  void EndText(const TextWindow& last) {
    if (answering() != nullptr) {
      RankAnswers(*answering(), last.text, candidates_);
    } else if (last.ids.size() < input_->texts[last.text_index].ids.size()) {
      ResolveOverlaps(last.text, candidates_);
    }
    result_.of_texts.push_back(SpansIn(last.text, candidates_));
    candidates_.clear();
  }

  Progress Continue() override {
    if (has_more()) return Progress::kWantsStep;
    send_(std::move(result_));
    return Progress::kDone;
  }

  const SpanRequest request_;
  std::function<void(FoundSpans)> send_;
  Registry::Pending opening_;
  KeptInput<PreparedSpans> prepared_{services_, caller_};
  std::unique_ptr<PreparedSpans> input_;
  std::vector<Candidate> candidates_;  // Of the text whose windows are being run.
  FoundSpans result_;
};

}  // namespace

std::unique_ptr<Job> MakeSpanJob(const JobServices& services, SpanRequest request, Caller& caller,
                                 std::function<void(FoundSpans)> send) {
  return std::make_unique<SpanJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
