#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/kernels/attention.h"
#include "core/nn/activation.h"
#include "core/nn/batch.h"
#include "core/nn/specs.h"
#include "core/weights/weight_store.h"

namespace ballast {

// What Attend() takes for each row of logits, in a step whose longest sequence has that many tokens.
inline int64_t SpanSumFloats(const AttentionSpec& spec, int64_t longest) {
  return AttentionSpans::SumFloats(spec.heads, spec.head_size, longest, spec.window);
}

// Reads and writes the state of one step's sequences on the CPU, whether it is in memory or spilled.
class CpuState {
 public:
  explicit CpuState(const Batch& batch);

  // As Ops::Attend() does. `weights` has the sinks and the bias.
  void Attend(const Rows& queries, const Rows& keys, const Rows& values, const AttentionSpec& spec,
              const WeightStore& weights, const Rows& out);
  // Calls advance(row, count, state) for each segment's rows, with `floats` of the layer's recurrent state
  // from `offset`. It stops for snapshots.
  void Recur(int64_t layer, int64_t offset, int64_t floats,
             const std::function<void(int64_t, int64_t, float*)>& advance);

 private:
  std::byte* staging() const { return reinterpret_cast<std::byte*>(staging_.rows().data); }
  void Remember(SequenceState& state, int64_t layer, const KvLayout& layout, const Rows& keys,
                const Rows& values);

  const Batch& batch_;
  const StepShape shape_;
  Activation staging_;  // Spilled state passes through it.
};

}  // namespace ballast
