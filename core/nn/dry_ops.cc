#include "core/nn/dry_ops.h"

#include <memory>

namespace ballast {

DryOps::DryOps(int64_t tokens, int64_t chosen) : tokens_(tokens), chosen_(chosen) {
  if (chosen > 0) batch_.logit_rows = {0};
}

Activation DryOps::New(int64_t count, int64_t width) {
  return {std::make_shared<Activation::Storage>(), {nullptr, count, width, width}};
}

Activation DryOps::Gather(WeightId /*table*/, int64_t width, std::span<const int32_t> /*rows*/) {
  return New(tokens_, width);
}

Activation DryOps::Select(const Activation& x, std::span<const int32_t> /*rows*/) {
  return New(chosen_, x.rows().width);
}

Activation DryOps::Deinterleave(const Activation& x, std::span<const int64_t> /*parts*/) {
  return New(x.rows().count, x.rows().width);
}

Activation DryOps::LayerInput(int64_t /*layer*/, int64_t width) { return DryOps::New(tokens_, width); }

Activation DryOps::Average(const Activation& x) { return New(chosen_, x.rows().width); }

Activation DryOps::Linear(const Activation& x, const LinearSpec& linear) {
  Activation y = New(x.rows().count, linear.outputs);
  Multiply(x, linear);
  return y;
}

Activation DryOps::Normalize(const Activation& x, const NormSpec& /*norm*/) {
  return New(x.rows().count, x.rows().width);
}

Activation DryOps::Attend(const Activation& queries, const Activation& /*keys*/, const Activation& /*values*/,
                          const AttentionSpec& /*spec*/) {
  return New(tokens_, queries.rows().width);
}

Activation DryOps::Scan(const Activation& x, const Activation& /*dt*/, const Activation& /*b*/,
                        const Activation& /*c*/, const SelectiveScanSpec& /*spec*/) {
  return New(tokens_, x.rows().width);
}

Activation DryOps::ApplyDeltaRule(const Activation& /*qkv*/, const Activation& /*strengths*/,
                                  const Activation& /*dt*/, const DeltaRuleSpec& spec) {
  return New(tokens_, spec.sizes.value_width());
}

Activation DryOps::Mix(const Activation& x, const Activation& /*scores*/, const ExpertsSpec& /*spec*/) {
  return New(tokens_, x.rows().width);
}

void DryOps::AddLinear(const Activation& /*sum*/, const Activation& x, const LinearSpec& linear) {
  Multiply(x, linear);
}

void DryOps::Convolve(const Activation& /*x*/, const ConvolutionSpec& /*spec*/) {}
void DryOps::Add(const Activation& /*sum*/, const Activation& /*x*/) {}
void DryOps::NormalizeInPlace(const Activation& /*x*/, const NormSpec& /*norm*/) {}
void DryOps::Rotate(const Activation& /*x*/, const RotarySpec& /*rotary*/) {}
void DryOps::Scale(const Activation& /*x*/, float /*factor*/) {}
void DryOps::ScaleByWeight(const Activation& /*x*/, WeightId /*factor*/) {}
void DryOps::GateRows(const Activation& /*x*/, const Activation& /*gate*/) {}
void DryOps::Activate(const Activation& /*x*/, ActivationFunction /*function*/,
                      const Activation* /*factor*/) {}

}  // namespace ballast
