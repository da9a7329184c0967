#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <utility>

#include "core/nn/batch.h"
#include "core/nn/specs.h"
#include "core/torch/gpu/state_transfers.h"

namespace ballast {

// Gives a norm or a bias as VectorOnGpu() does.
using VectorSource = std::function<at::Tensor(WeightId)>;

// The operations of one step that have a recurrent state, as Ops describes them. Tensors are [token, column].
// The state and the arithmetic are f32, and each result has the type of its input.
class AtenRecurrence {
 public:
  AtenRecurrence(const Batch& batch, GpuStep& step, StateTransfers& transfers, VectorSource vectors)
      : batch_(batch), step_(step), transfers_(transfers), vectors_(std::move(vectors)) {}

  void Convolve(const at::Tensor& x, const ConvolutionSpec& spec) const;
  at::Tensor Scan(const at::Tensor& x, const at::Tensor& dt, const at::Tensor& b, const at::Tensor& c,
                  const SelectiveScanSpec& spec) const;
  at::Tensor ApplyDeltaRule(const at::Tensor& qkv, const at::Tensor& strengths, const at::Tensor& dt,
                            const DeltaRuleSpec& spec) const;

 private:
  using Advance = std::function<void(const Segment&, int64_t row, int64_t count, const at::Tensor& state)>;

  // Advances over each segment's rows, with `floats` of the layer's recurrent state from `offset`. It stops
  // for snapshots.
  void Recur(int64_t layer, int64_t offset, int64_t floats, const Advance& advance) const;

  const Batch& batch_;
  GpuStep& step_;
  StateTransfers& transfers_;
  const VectorSource vectors_;
};

}  // namespace ballast
