#include "core/nn/gated_delta.h"

#include <array>

#include "core/nn/ops.h"

namespace ballast {

Activation GatedDeltaMixer::Run(Ops& ops, Activation x) const {
  const Inputs inputs = Project(ops, x);
  x = {};
  ops.Convolve(inputs.qkv, convolution);
  const Activation y = ops.ApplyDeltaRule(inputs.qkv, inputs.strengths, inputs.dt, rule);
  ops.NormalizeInPlace(y, norm);
  ops.Activate(inputs.gate, ActivationFunction::kSilu, &y);
  return inputs.gate;
}

GatedDeltaMixer::Inputs SeparateDeltaMixer::Project(Ops& ops, const Activation& x) const {
  const std::vector<Activation> all =
      ops.Linears(x, std::array{qkv_projection, gate_projection, strength_projection, dt_projection});
  return {.qkv = all[0], .gate = all[1], .strengths = all[2], .dt = all[3]};
}

GatedDeltaMixer::Inputs GroupedDeltaMixer::Project(Ops& ops, const Activation& x) const {
  const DeltaHeads& sizes = rule.sizes;
  const int64_t heads = sizes.heads / sizes.key_heads;
  const int64_t values = heads * sizes.value_size;
  Inputs inputs;
  if (gate_projection) {
    inputs.qkv = ops.Linear(x, wide_projection);
    inputs.gate = ops.Linear(x, *gate_projection);
  } else {
    const Activation wide = ops.Deinterleave(ops.Linear(x, wide_projection),
                                             std::array{sizes.key_size, sizes.key_size, values, values});
    inputs.qkv = wide.Columns(0, convolution.channels);
    inputs.gate = wide.Columns(convolution.channels, sizes.value_width());
  }
  const Activation narrow = ops.Deinterleave(ops.Linear(x, narrow_projection), std::array{heads, heads});
  inputs.strengths = narrow.Columns(0, sizes.heads);
  inputs.dt = narrow.Columns(sizes.heads, sizes.heads);
  return inputs;
}

}  // namespace ballast
