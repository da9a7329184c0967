#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "core/nn/batch.h"
#include "core/nn/specs.h"
#include "core/torch/gpu/state_transfers.h"

namespace ballast {

// Queries, keys and values are [token, head * size]. Those that the layer's spec does not call for are
// undefined.
struct AttentionOperands {
  at::Tensor queries, keys, values;
  at::Tensor sinks;
  at::Tensor bias;  // Its table.
};

// One step's attention, through ATen's fused kernels.
class AtenAttention {
 public:
  // It computes in `dtype`, and its results are of that type.
  AtenAttention(const Batch& batch, const GpuStep& step, StateTransfers& transfers, DType dtype)
      : batch_(batch), step_(step), transfers_(transfers), type_(ScalarTypeOf(dtype)) {}

  at::Tensor Run(const AttentionOperands& operands, const AttentionSpec& spec);
  // For the rows of one of a generator's segments.
  at::Tensor RunSegment(const Segment& segment, const AttentionOperands& operands, const AttentionSpec& spec);

 private:
  // Heads, side by side or not, in f32 and in the rotation that an int8 state is kept in. It is its own
  // inverse.
  at::Tensor Rotated(const at::Tensor& heads, const AttentionSpec& spec);
  // Writes new tokens' keys and values to their part of what GatherState() gave.
  void WriteTokens(const at::Tensor& keys, const at::Tensor& values, const AttentionSpec& spec,
                   const at::Tensor& added);
  // [token, head, padded size], in the type of attention.
  at::Tensor Heads(const at::Tensor& x, const AttentionSpec& spec) const;
  // One layer's slabs of a sequence's blocks from `first` on, end to end: [token, keys and values, head,
  // KvLayout::gpu_head_elements()].
  at::Tensor GatherState(SequenceState& state, const AttentionSpec& spec, int64_t first);
  void StoreState(SequenceState& state, const AttentionSpec& spec, int64_t first, int64_t changed,
                  const at::Tensor& gathered);
  at::Tensor SlabOf(const SequenceState& state, const AttentionSpec& spec, int64_t block) const;
  at::Tensor AttendWithinSegments(const AttentionOperands& operands, const AttentionSpec& spec);
  // The queries are those of the last tokens of `seen`.
  at::Tensor AttendOverState(const at::Tensor& queries, const at::Tensor& seen, const at::Tensor& sinks,
                             const AttentionSpec& spec) const;

  const Batch& batch_;
  const GpuStep& step_;
  StateTransfers& transfers_;
  const at::ScalarType type_;
  std::map<int64_t, at::Tensor> encoder_masks_;  // By window.
  std::map<int64_t, at::Tensor> rotations_;      // By their size.
};

}  // namespace ballast
