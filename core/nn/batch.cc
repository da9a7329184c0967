#include "core/nn/batch.h"

#include <algorithm>

namespace ballast {

void Segment::Traverse(int64_t layer, const std::function<void(int64_t, int64_t)>& advance,
                       const std::function<void(const StateBlock&, int64_t)>& save) const {
  const StateLayout::Slot slot = state->layout().SlotOf(layer);
  int64_t done = 0;
  for (const Snapshot& snapshot : snapshots) {
    if (snapshot.group != slot.group) continue;
    advance(first_row + done, snapshot.after - done);
    save(*snapshot.block, slot.slab);
    done = snapshot.after;
  }
  if (done < count - drafted) advance(first_row + done, count - drafted - done);
}

StepShape Batch::shape() const {
  StepShape shape{.tokens = std::ssize(ids),
                  .logit_rows = std::ssize(logit_rows),
                  .staging_bytes = staging_bytes(),
                  .sequences = std::ssize(segments)};
  for (const Segment& segment : segments) {
    if (segment.state != nullptr) shape.longest = std::max(shape.longest, segment.state->size());
    shape.drafted += segment.drafted;
  }
  shape.scored = std::max<int64_t>(shape.logit_rows - std::ssize(segments) - shape.drafted, 0);
  return shape;
}

int64_t Batch::staging_bytes() const {
  // The segments are all of one model, and only a generator's spill.
  return spilled ? segments.front().state->layout().staging_bytes() : 0;
}

}  // namespace ballast
