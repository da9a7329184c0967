#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/cpu/recurrence.h"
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
  // Runs it on each segment's rows, and stops for snapshots. A state cannot be cut back, so drafted tokens
  // advance a copy of it, and their operands are kept.
  void Recur(const Recurrence& recurrence);
  // As StepResult::accept, by running the kept operands through the state itself.
  void Accept(const Segment& segment, int64_t count);

 private:
  struct Replay {
    const Segment* segment;
    Activation storage;
    Recurrence recurrence;  // On that segment's drafted tokens.
  };

  // Calls visit(state) with the part of a sequence's state that the recurrence changes.
  void WithState(SequenceState& state, const Recurrence& recurrence,
                 const std::function<void(float*)>& visit);
  std::byte* staging() const { return reinterpret_cast<std::byte*>(staging_.rows().data); }
  void Remember(SequenceState& state, int64_t layer, const KvLayout& layout, const Rows& keys,
                const Rows& values);

  const Batch& batch_;
  const StepShape shape_;
  Activation staging_;  // Spilled state passes through it.
  std::vector<Replay> replays_;
};

}  // namespace ballast
