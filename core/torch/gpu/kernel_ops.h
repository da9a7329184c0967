#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/torch/gpu/aten_ops.h"
#include "core/torch/gpu/kernel_attention.h"
#include "core/torch/gpu/kernel_products.h"
#include "core/torch/gpu/kernel_recurrence.h"
#include "core/torch/gpu/kernel_rows.h"

namespace ballast {

// Runs layers on a GPU with Ballast's own kernels. An operation that has none, or whose kernel is not
// trusted, is left to ATen. Which is used never depends on the budget.
//
// With few tokens, an RMS norm is put off, so that the products which read it can apply it themselves. It is
// computed only if anything else reads it, or is about to change its input.
class KernelOps final : public Ops {
 public:
  KernelOps(WeightStore& weights, const Batch& batch, GpuStep& step);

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

  std::vector<Activation> Linears(const Activation& x, std::span<const LinearSpec> linears) override;
  Activation GatedLinears(const Activation& x, const LinearSpec& gate, const LinearSpec& up,
                          ActivationFunction function) override;
  Activation PrepareAndAttend(const Activation& queries, const Activation& keys, const Activation& values,
                              const HeadsSpec& heads, const AttentionSpec& spec) override;

 private:
  class PendingNorm;

  at::Tensor VectorOf(WeightId id) const { return aten_.VectorOf(id); }
  bool Trusts(gpu::KernelKind kind, uint8_t form = 0) const { return step_.trusted().Has(kind, form); }
  // Runs an operation through ATen, in its turn, and holds its result if it has one.
  template <typename Operation>
  auto ThroughAten(const Operation& operation);
  // The tensor of an activation that is about to be changed.
  const at::Tensor& Changing(const Activation& x);
  // False, with nothing done, if the kernel is not trusted.
  bool TryElementwise(const Activation& x, const ElementwiseWork& work);

  bool Multiplies(const Activation& x, const LinearSpec& linear) const;
  // Each y = x * that layer, as the terms say.
  void Multiply(const Activation& x, std::span<const LinearSpec> linears, std::span<const at::Tensor> ys,
                const ProductLaunches::Terms& terms);
  void Adapt(const ProductInput& input, const LinearSpec& linear, const at::Tensor& y);

  // A norm that the kernel cannot apply is applied here.
  gpu::HeadRule RuleFor(const Activation& x, const NormSpec* norm, const RotarySpec* rotary,
                        int64_t head_size);

  WeightStore& weights_;
  const Batch& batch_;
  GpuStep& step_;
  AtenOps aten_;
  KernelAttention decoding_{batch_, step_, aten_.transfers(), aten_.attention()};
  KernelRecurrence recurring_{batch_, step_, aten_.transfers(), [this](WeightId id) { return VectorOf(id); }};
  std::vector<std::weak_ptr<const PendingNorm>> pending_;
};

}  // namespace ballast
