#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <set>
#include <utility>
#include <vector>

#include "core/state/sequence_state.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// Brings a step's spilled slabs to the GPU through its ring, and takes those that change back. The host waits
// only when the ring is full, or for a slab that it needs again.
class StateTransfers {
 public:
  explicit StateTransfers(GpuStep& step) : step_(step) {}

  // A layer's slabs of blocks `first` to `end`, which are all spilled, go end to end at `to`.
  void Bring(SequenceState& state, int64_t layer, int64_t first, int64_t end, std::byte* to);
  // The block has it by the ring's next Await() at the latest.
  void Return(SequenceState& state, int64_t layer, int64_t block, const std::byte* from);

 private:
  GpuStep& step_;
  std::vector<std::byte> staging_;
  std::set<std::pair<const SequenceState*, int64_t>> returning_;  // With the layer.
};

// Where a layer's slab begins in each of its blocks.
int64_t SlabOffset(const StateLayout& layout, int64_t layer);

}  // namespace ballast
