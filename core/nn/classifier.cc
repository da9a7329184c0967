#include "core/nn/classifier.h"

#include <vector>

#include "core/nn/ops.h"

namespace ballast {
namespace {

Activation PoolSegments(Ops& ops, const Classifier& classifier, const Activation& states) {
  if (classifier.pooling == Classifier::Pooling::kNone) return states;
  if (classifier.pooling == Classifier::Pooling::kMean) return ops.Average(states);
  const Batch& batch = ops.batch();
  std::vector<int32_t> rows;
  for (const Segment& segment : batch.segments) {
    int64_t at = classifier.pooling == Classifier::Pooling::kLast ? segment.count - 1 : 0;
    while (at > 0 &&
           (segment.attended[at] == 0 || batch.ids[segment.first_row + at] == classifier.skipped_id))
      --at;
    rows.push_back(static_cast<int32_t>(segment.first_row + at));
  }
  return ops.Select(states, rows);
}

}  // namespace

Activation Classifier::Run(Ops& ops, const Activation& states) const {
  Activation x = PoolSegments(ops, *this, states);
  if (dense) {
    x = ops.Linear(x, *dense);
    ops.Activate(x, activation, nullptr);
  }
  if (norm) ops.NormalizeInPlace(x, *norm);
  return ops.Linear(x, scores);
}

}  // namespace ballast
