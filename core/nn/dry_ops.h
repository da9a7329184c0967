#pragma once

#include <cstdint>
#include <span>

#include "core/nn/ops.h"

namespace ballast {

// Runs layers on sizes alone: it reads no weight, and its activations have no values. To learn something
// about a network, whatever its layers are, override the operations that matter and run it on that.
class DryOps : public Ops {
 public:
  // A step of `tokens`, of which `chosen` are selected, for their logits or to be pooled.
  DryOps(int64_t tokens, int64_t chosen);

  // An activation for a layer to run on.
  Activation Stream(int64_t width) { return New(tokens_, width); }

  // It has no tokens, and only says whether logits are wanted.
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

  // A layer may be run without those before it, so this does not depend on what was kept.
  Activation LayerInput(int64_t layer, int64_t width) override;

 protected:
  // Makes each result.
  virtual Activation New(int64_t count, int64_t width);
  // Told of each product, before it is made.
  virtual void Multiply(const Activation& /*x*/, const LinearSpec& /*linear*/) {}

  const int64_t tokens_;

 private:
  const int64_t chosen_;
  Batch batch_;
};

}  // namespace ballast
