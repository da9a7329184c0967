#include "core/nn/gemma4_branches.h"

#include <cmath>

#include "core/nn/ops.h"

namespace ballast {

Activation EmbeddingGate::Run(Ops& ops, Activation x) const {
  Activation gated = ops.Linear(x, gate);
  const Activation embedding = ops.LayerInput(layer, gate.outputs);
  ops.Activate(gated, activation, &embedding);
  return gated;
}

Activation MlpBesideExperts::Run(Ops& ops, Activation x) const {
  Activation sum = ops.Linear(mlp->Run(ops, ops.Normalize(x, mlp_input_norm)), mlp->output());
  ops.NormalizeInPlace(sum, mlp_output_norm);
  const Activation scores = ops.Linear(ops.Normalize(x, router_norm), router);
  ops.Scale(scores, 1 / std::sqrt(static_cast<float>(router.inputs)));
  const Activation mixed = ops.Mix(ops.Normalize(x, routed_input_norm), scores, routed);
  ops.NormalizeInPlace(mixed, routed_output_norm);
  ops.Add(sum, mixed);
  return sum;
}

}  // namespace ballast
