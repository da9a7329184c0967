#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>

#include "core/nn/ops.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/gpu/aten_attention.h"
#include "core/torch/gpu/aten_recurrence.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Runs layers on a GPU through ATen, in the model's own precision, within a pass over their weights. Work is
// queued on the compute stream, and only a mixture's routing, and state that is spilled, wait for it. A GPU
// that is out of memory shows as LibTorch's exception.
class AtenOps final : public Ops {
 public:
  // `walk` decodes the weights that cuBLAS cannot read as they are.
  AtenOps(WeightStore& weights, const Batch& batch, GpuStep& step, PieceWalk walk);

  const Batch& batch() const override { return batch_; }
  Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) override;
  Activation Select(const Activation& x, std::span<const int32_t> rows) override;
  Activation Deinterleave(const Activation& x, std::span<const int64_t> parts) override;
  Activation Average(const Activation& x) override;
  Activation Linear(const Activation& x, const LinearSpec& linear) override;
  Activation Normalize(const Activation& x, const NormSpec& norm) override;
  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override;
  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override;
  Activation ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                            const DeltaRuleSpec& spec) override;
  Activation Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) override;

  void Convolve(const Activation& x, const ConvolutionSpec& spec) override;
  void Add(const Activation& sum, const Activation& x) override;
  void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) override;
  void NormalizeInPlace(const Activation& x, const NormSpec& norm) override;
  void Rotate(const Activation& x, const RotarySpec& rotary) override;
  void Scale(const Activation& x, float factor) override;
  void ScaleByWeight(const Activation& x, WeightId factor) override;
  void GateRows(const Activation& x, const Activation& gate) override;
  void Activate(const Activation& x, ActivationFunction function, const Activation* factor) override;

  // What the kernels share with it.
  StateTransfers& transfers() { return transfers_; }
  AtenAttention& attention() { return attention_; }
  at::Tensor VectorOf(WeightId id) const { return VectorOnGpu(weights_, id, step_.device()); }
  // Its RotationTable(), in f32, which is made at the first call.
  const at::Tensor& AnglesOf(const RotarySpec& rotary);
  AttentionOperands OperandsOf(const Activation& queries, const Activation& keys, const Activation& values,
                               const AttentionSpec& spec) const;

 private:
  void Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite);

  WeightStore& weights_;
  const Batch& batch_;
  GpuStep& step_;
  StateTransfers transfers_{step_};
  AtenAttention attention_;
  const PieceWalk walk_;
  const AtenRecurrence recurrence_{batch_, step_, transfers_, [this](WeightId id) { return VectorOf(id); }};
  std::map<const RotarySpec*, at::Tensor> angles_;
};

// Two of its operations, on tensors. Those that the norm lacks are undefined.
at::Tensor NormalizeTensor(const at::Tensor& x, const NormSpec& norm, const at::Tensor& weight,
                           const at::Tensor& bias);
at::Tensor DeinterleaveTensor(const at::Tensor& x, std::span<const int64_t> parts);

}  // namespace ballast
