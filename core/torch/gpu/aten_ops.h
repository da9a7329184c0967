#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "core/nn/ops.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Runs layers on a GPU through ATen, in the model's own precision, within a pass over their weights. Work is
// queued on the compute stream, and only Download(), and state that is spilled, wait for it. A GPU that is
// out of memory shows as LibTorch's exception.
class AtenOps final : public Ops {
 public:
  AtenOps(WeightStore& weights, const Batch& batch);
  ~AtenOps() override;

  std::vector<float> Download(const Activation& x) const;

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

 private:
  struct Tensors;

  // Undefined for kNoWeight.
  at::Tensor VectorOf(WeightId id) const;
  LinearOptions OptionsFor(bool overwrite) const { return {overwrite, batch_.adapted, batch_.abandoned}; }

  WeightStore& weights_;
  const Batch& batch_;
  const std::unique_ptr<Tensors> tensors_;
};

}  // namespace ballast
