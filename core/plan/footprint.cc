#include "core/plan/footprint.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/cache/state_shape.h"

namespace ballast {

namespace {

// Floats for each token. Freed tensors are reused within a step only at the same size, so a layer's are all
// added.
struct Widths {
  int64_t tensors;
  int64_t packed;  // Matrix products' copies of their inputs, which pad the tokens to a whole tile.
};

Widths WidthsOf(const Plan& plan) {
  if (plan.recurrent()) {
    // The stream and its norm; the projection; the selection, the steps and the scan's output.
    const MixerSpec& mixer = plan.blocks[0].mixer;
    return {2 * plan.hidden + mixer.input.outputs + mixer.selection.outputs + mixer.step.outputs + plan.inner,
            plan.hidden + plan.inner + mixer.step.inputs};
  }
  // The stream and its norm; queries, keys, values and the mix; the inner layer and its gate; the rotation's
  // table.
  const int64_t query = plan.heads * plan.head_size;
  const int64_t kv = plan.kv_heads * plan.head_size;
  return {2 * plan.hidden + 2 * query + 2 * kv + 2 * plan.inner + plan.head_size,
          std::max(plan.hidden, query) + plan.inner};
}

}  // namespace

int64_t StepWidth(const Plan& plan) { return WidthsOf(plan).tensors; }

int64_t StepBytes(const Plan& plan, int64_t tokens, int64_t logit_rows) {
  const Widths widths = WidthsOf(plan);
  int64_t bytes = (tokens * widths.tensors + RoundUp(tokens, 32) * widths.packed +
                   logit_rows * (plan.vocabulary + 2 * plan.hidden)) *
                  4;
  if (!plan.generates()) {
    // An encoder's keys and values last for one layer of one sequence.
    bytes += CeilDiv(tokens, kBlockTokens) * KvLayout{plan.kv_heads, plan.head_size}.block_bytes();
  }
  return bytes + 128 * kKiB;  // Each tensor is rounded up to a page.
}

}  // namespace ballast
