#pragma once

// Attention and its state on a GPU. Only core/tensor's sources include this.

#include <map>

#include "core/nn/ops.h"
#include "core/torch/views.h"

namespace ballast {

// One step's attention, through ATen's fused kernels. Queries, keys and values are [token, head * size].
class AtenAttention {
 public:
  // The result is of type `dtype`.
  AtenAttention(const Network& network, const KvLayout& layout, const Batch& batch, c10::Device device,
                DType dtype)
      : network_(network), layout_(layout), batch_(batch), device_(device), type_(ScalarTypeOf(dtype)) {}

  at::Tensor Run(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values, int64_t layer);

 private:
  // [token, head, padded size], in the type of attention.
  at::Tensor Heads(const at::Tensor& x) const;
  // One layer's slabs of a sequence's blocks from `first` on, end to end: [token, keys and values, head,
  // padded size].
  at::Tensor GatherState(SequenceState& state, int64_t layer, int64_t first);
  void StoreState(SequenceState& state, int64_t layer, int64_t first, int64_t changed,
                  const at::Tensor& gathered);
  at::Tensor SlabOf(const StateBlock& block, int64_t layer) const;
  at::Tensor AttendCausally(const at::Tensor& queries, const at::Tensor& state, const BlockSpec& block) const;
  at::Tensor AttendWithinSegments(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& values,
                                  const BlockSpec& block);

  const Network& network_;
  const KvLayout layout_;
  const Batch& batch_;
  const c10::Device device_;
  const at::ScalarType type_;
  std::vector<std::byte> staging_;               // Spilled slabs pass through it.
  std::map<int64_t, at::Tensor> encoder_masks_;  // By window.         // The same for every layer.
};

}  // namespace ballast
