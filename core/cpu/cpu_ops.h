#pragma once

#include <map>

#include "core/base/bf16_products.h"
#include "core/cpu/cpu_state.h"
#include "core/nn/ops.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Runs layers on the CPU, within a pass over their weights. Its activations come from the thread's arena.
class CpuOps final : public Ops {
 public:
  CpuOps(WeightStore& weights, const Batch& batch, Bf16Products bf16)
      : weights_(weights), batch_(batch), bf16_(bf16), state_(batch) {}

  const Batch& batch() const override { return batch_; }
  Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) override;
  Activation Select(const Activation& x, std::span<const int32_t> rows) override;
  Activation Deinterleave(const Activation& x, std::span<const int64_t> parts) override;
  Activation Average(const Activation& x) override;
  Activation Linear(const Activation& x, const LinearSpec& linear) override;
  std::vector<Activation> Linears(const Activation& x, std::span<const LinearSpec> linears) override;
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

  // As StepResult::accept, once the layers have run.
  void Accept(const Segment& segment, int64_t count) { state_.Accept(segment, count); }

 private:
  LinearOptions OptionsFor(bool overwrite) const { return {overwrite, batch_.adapted, batch_.abandoned}; }
  void NormalizeInto(const Rows& x, const NormSpec& norm, const Rows& out) const;

  WeightStore& weights_;
  const Batch& batch_;
  const Bf16Products bf16_;
  CpuState state_;
  std::map<const RotarySpec*, Activation> angles_;  // Each is made at its first Rotate().
};

}  // namespace ballast
