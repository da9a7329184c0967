#include "core/tasks/embed/labelled_spans.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

using Aggregation = SpanLabelling::Aggregation;

// What a group is called whose first label is this: "PER" for "B-PER".
std::string_view GroupName(std::string_view label) { return label.substr(label.find('-') + 1); }

bool ContinuesEntity(std::string_view label, std::string_view previous) {
  const auto entity = [](std::string_view name) {
    return name.substr(name.starts_with("B-") || name.starts_with("I-") ? 2 : 0);
  };
  return !label.starts_with("B-") && entity(label) == entity(previous);
}

// The likeliest label of tokens that are to have the same one. `scores` has their probabilities.
std::pair<int64_t, float> ChooseLabel(Aggregation aggregation, const Rows& scores) {
  const std::span<float> first(scores[0], scores.width);
  std::span<const float> chosen = first;
  for (int64_t token = 1; token < scores.count; ++token) {
    const std::span<const float> own(scores[token], scores.width);
    if (aggregation == Aggregation::kMax && std::ranges::max(own) > std::ranges::max(chosen)) chosen = own;
    if (aggregation == Aggregation::kAverage) std::ranges::transform(first, own, first.begin(), std::plus());
  }
  const auto best = std::ranges::max_element(chosen);
  return {best - chosen.begin(),
          aggregation == Aggregation::kAverage ? *best / static_cast<float>(scores.count) : *best};
}

// Joins the labelled tokens or words that it is given in order.
class EntityJoiner {
 public:
  EntityJoiner(const SpanLabelling& labelling, std::vector<Candidate>& spans)
      : labelling_(labelling), spans_(spans) {}

  void Add(const Candidate& part) {
    const bool joins = labelling_.aggregation != Aggregation::kNone;
    if (!joins || !ContinuesEntity(part.label, previous_label_)) Flush();
    if (parts_ == 0) open_ = {.range = part.range, .label = joins ? GroupName(part.label) : part.label};
    open_.range.end = std::max(part.range.end, open_.range.begin);
    open_.score += part.score;
    ++parts_;
    previous_label_ = part.label;
  }

  void Flush() {
    if (parts_ > 0 && std::ranges::count(labelling_.ignored, open_.label) == 0)
      spans_.push_back({open_.range, open_.score / static_cast<float>(parts_), open_.label});
    parts_ = 0;
  }

 private:
  const SpanLabelling& labelling_;
  std::vector<Candidate>& spans_;
  Candidate open_;  // With the sum of its parts' scores.
  int64_t parts_ = 0;
  std::string_view previous_label_;
};

}  // namespace

void CheckLabelling(const SpanLabelling& labelling, std::span<const std::string> labels) {
  constexpr size_t kMostIgnored = 1024;
  if (labelling.ignored.size() > kMostIgnored)
    FailArgument("ignore_labels has more than {} labels", kMostIgnored);
  std::vector<std::string_view> names;
  for (const std::string& label : labels)
    names.push_back(labelling.aggregation == Aggregation::kNone ? label : GroupName(label));
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  for (const std::string_view label : labelling.ignored) {
    if (label != "O" && !std::ranges::binary_search(names, label))
      FailArgument("ignore_labels has {}, which no span could be labelled with; {}", Quoted(label),
                   Suggestion(label, names));
  }
}

void FindLabelledSpans(const SpanLabelling& labelling, const Model& model, const TextWindow& window,
                       const Rows& logits, std::vector<Candidate>& spans) {
  const Rows scores = logits.Slice(window.first_row, std::ssize(window.ids));
  for (int64_t token = 0; token < scores.count; ++token) {
    const std::span<float> row(scores[token], scores.width);
    Scoring::Apply(Scoring::Function::kSoftmax, row, row);
  }
  const Aggregation aggregation = labelling.aggregation;
  const bool by_word = aggregation != Aggregation::kNone && aggregation != Aggregation::kSimple;
  const Tokenizer& tokenizer = TokenizerOf(model);
  EntityJoiner joiner(labelling, spans);
  for (int64_t first = 0; first < scores.count;) {
    int64_t end = first + 1;
    while (by_word && end < scores.count &&
           tokenizer.ContinuesWord(window.ids[end], window.places[end].range, window.text))
      ++end;
    const auto [label, score] = ChooseLabel(aggregation, scores.Slice(first, end - first));
    joiner.Add({{window.places[first].range.begin, window.places[end - 1].range.end},
                score,
                model.scoring().labels[label]});
    first = end;
  }
  joiner.Flush();
}

void ResolveOverlaps(std::string_view text, std::vector<Candidate>& spans) {
  if (spans.empty()) return;
  std::ranges::stable_sort(spans, {}, [](const Candidate& span) { return span.range.begin; });
  const auto merit = [&](const Candidate& span) {
    return std::pair(CountChars(span.range.In(text)), span.score);
  };
  size_t last = 0;
  for (size_t i = 1; i < spans.size(); ++i) {
    if (spans[i].range.begin >= spans[last].range.end) {
      spans[++last] = spans[i];
    } else if (merit(spans[i]) > merit(spans[last])) {
      spans[last] = spans[i];
    }
  }
  spans.resize(last + 1);
}

}  // namespace ballast
