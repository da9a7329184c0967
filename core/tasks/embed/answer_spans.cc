#include "core/tasks/embed/answer_spans.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <optional>

#include "core/base/digest.h"
#include "core/text/normalizer.h"

namespace ballast {
namespace {

constexpr int64_t kMostAnswers = 1000;
constexpr int64_t kStartLogit = 0;
constexpr int64_t kEndLogit = 1;
constexpr std::string_view kImpossible =
    "impossible";  // Tells the empty answer from a span that is only spaces.

struct TokenSpan {
  float score = 0;
  int64_t first = 0;
  int64_t last = 0;
};

// A softmax down one column, over the context's tokens and the sequence's first, which stands for no answer.
void SoftmaxOverContext(const TextWindow& window, const Rows& logits, int64_t column) {
  const auto for_each = [&](const auto& visit) {
    if (window.first_row > 0) visit(logits[0][column]);
    for (int64_t i = 0; i < std::ssize(window.ids); ++i) visit(logits[window.first_row + i][column]);
  };
  float highest = std::numeric_limits<float>::lowest();
  for_each([&](float logit) { highest = std::max(highest, logit); });
  double total = 0;
  for_each([&](float logit) { total += std::exp(logit - highest); });
  for_each([&](float& logit) { logit = static_cast<float>(std::exp(logit - highest) / total); });
}

// The best first.
std::vector<TokenSpan> BestTokenSpans(const Rows& scores, int64_t longest, int64_t most) {
  std::vector<TokenSpan> heap;  // With the worst on top.
  heap.reserve(most);
  for (int64_t first = 0; first < scores.count; ++first) {
    const int64_t end = first + std::min(longest, scores.count - first);
    for (int64_t last = first; last < end; ++last) {
      const float score = scores[first][kStartLogit] * scores[last][kEndLogit];
      if (std::ssize(heap) == most) {
        if (score <= heap.front().score) continue;
        std::ranges::pop_heap(heap, std::greater(), &TokenSpan::score);
        heap.pop_back();
      }
      heap.push_back({score, first, last});
      std::ranges::push_heap(heap, std::greater(), &TokenSpan::score);
    }
  }
  std::ranges::sort_heap(heap, std::greater(), &TokenSpan::score);
  return heap;
}

// Widens a span to the ends of its words, as far as the window has them.
TokenSpan WithWholeWords(TokenSpan span, std::span<const TokenPlace> places) {
  while (span.first > 0 && places[span.first - 1].word == places[span.first].word) --span.first;
  while (span.last + 1 < std::ssize(places) && places[span.last + 1].word == places[span.last].word)
    ++span.last;
  return span;
}

// Widening makes some spans the same, so more are kept than are asked for.
int64_t SpansInWindow(const QuestionAnswering& answering) {
  return answering.whole_words ? 2 * answering.top_k + 10 : answering.top_k;
}

}  // namespace

void CheckAnswering(const QuestionAnswering& answering, const std::vector<std::string>& contexts) {
  if (answering.top_k < 1 || answering.top_k > kMostAnswers)
    FailArgument("top_k is {}, but it must be from 1 to {}", answering.top_k, kMostAnswers);
  if (answering.longest_answer < 1)
    FailArgument("max_answer_len is {}, but it must be 1 or more", answering.longest_answer);
  if (answering.questions.size() != contexts.size())
    FailArgument("there are {} questions but {} contexts", answering.questions.size(), contexts.size());
  for (size_t i = 0; i < contexts.size(); ++i) {
    if (answering.questions[i].empty()) FailArgument("question {} is empty", i);
    if (contexts[i].empty())
      FailArgument("question {} has no context, which is the text to find the answer in", i);
  }
}

int64_t MostCandidates(const QuestionAnswering& answering) { return SpansInWindow(answering) + 1; }

void FindAnswers(const QuestionAnswering& answering, const TextWindow& window, const Rows& logits,
                 std::vector<Candidate>& spans) {
  SoftmaxOverContext(window, logits, kStartLogit);
  SoftmaxOverContext(window, logits, kEndLogit);
  if (answering.allow_impossible)
    spans.push_back({.score = logits[0][kStartLogit] * logits[0][kEndLogit], .label = kImpossible});
  const Rows scores = logits.Slice(window.first_row, std::ssize(window.ids));
  for (TokenSpan span : BestTokenSpans(scores, answering.longest_answer, SpansInWindow(answering))) {
    if (answering.whole_words) span = WithWholeWords(span, window.places);
    const uint32_t begin = window.places[span.first].range.begin;
    spans.push_back(
        {.range = {begin, std::max(begin, window.places[span.last].range.end)}, .score = span.score});
  }
}

void RankAnswers(const QuestionAnswering& answering, std::string_view text, std::vector<Candidate>& spans) {
  std::vector<Candidate> answers;
  std::map<Digest, size_t> by_text;
  std::optional<float> impossible;
  std::pmr::string lowered;
  for (const Candidate& span : spans) {
    if (span.label == kImpossible) {
      impossible = std::min(impossible.value_or(span.score), span.score);
      continue;
    }
    lowered.clear();
    AppendLowercase(span.range.In(text), lowered);
    const auto [entry, is_new] = by_text.emplace(Digest().With(lowered), answers.size());
    if (is_new) answers.push_back({.range = span.range});
    answers[entry->second].score += span.score;
  }
  if (impossible) answers.push_back({.score = *impossible});
  std::ranges::stable_sort(answers, std::greater(), &Candidate::score);
  answers.resize(std::min(std::ssize(answers), answering.top_k));
  spans = std::move(answers);
}

}  // namespace ballast
