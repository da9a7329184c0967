#include "core/plan/footprint.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/cache/kv_state.h"

namespace ballast {

int64_t StepBytes(const Plan& plan, int64_t tokens, int64_t logit_rows) {
  const int64_t query = plan.heads * plan.head_size;
  const int64_t kv = plan.kv_heads * plan.head_size;
  // Floats for each token. Freed tensors are reused within a step only at the same size, so attention's
  // and the MLP's are added: the stream and its norm; queries, keys, values and the mix; the inner layer
  // and its gate; the rotation's table.
  const int64_t floats = 2 * plan.hidden + 2 * query + 2 * kv + 2 * plan.inner + plan.head_size;
  // A matrix product's copy of its input, which pads the tokens to a whole tile.
  const int64_t packed = RoundUp(tokens, 32) * (std::max(plan.hidden, query) + plan.inner);
  int64_t bytes = (tokens * floats + packed + logit_rows * (plan.vocabulary + 2 * plan.hidden)) * 4;
  if (!plan.generates()) {
    // An encoder's keys and values last for one layer of one sequence.
    bytes += CeilDiv(tokens, kBlockTokens) * KvLayout{plan.kv_heads, plan.head_size}.block_bytes();
  }
  return bytes + 128 * kKiB;  // Each tensor is rounded up to a page.
}

}  // namespace ballast
