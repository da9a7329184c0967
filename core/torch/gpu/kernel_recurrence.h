#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "core/torch/gpu/aten_recurrence.h"

namespace ballast {

// What AtenRecurrence does, in one launch for all a step's tokens and sequences. A sequence that is spilled
// takes a launch of its own. A column of the state may have up to gpu::kLongestStateColumn values.
class KernelRecurrence {
 public:
  KernelRecurrence(const Batch& batch, GpuStep& step, StateTransfers& transfers, VectorSource vectors)
      : batch_(batch), step_(step), transfers_(transfers), vectors_(std::move(vectors)) {}

  void Convolve(const at::Tensor& x, const ConvolutionSpec& spec);
  at::Tensor Scan(const at::Tensor& x, const at::Tensor& dt, const at::Tensor& b, const at::Tensor& c,
                  const SelectiveScanSpec& spec);
  at::Tensor ApplyDeltaRule(const at::Tensor& qkv, const at::Tensor& strengths, const at::Tensor& dt,
                            const DeltaRuleSpec& spec);

 private:
  // For a group of layers. A sequence that is spilled has no state in it.
  struct Table {
    std::vector<gpu::RecurrentSequence> on_host;
    at::Tensor sequences, legs;
  };

  gpu::Values Vector(WeightId id) const { return ValuesOf(vectors_(id)); }
  const Table& TableOf(int64_t layer);
  // Calls launch(table, sequences) until each sequence has advanced the layer's state from `offset` floats.
  void Recur(int64_t layer, int64_t offset,
             const std::function<void(const gpu::RecurrentTable&, int64_t)>& launch);

  const Batch& batch_;
  GpuStep& step_;
  StateTransfers& transfers_;
  const VectorSource vectors_;
  std::map<size_t, Table> tables_;
};

}  // namespace ballast
