#include "core/nn/layer_embeddings.h"

#include <cmath>
#include <numbers>

#include "core/nn/ops.h"

namespace ballast {

void LayerEmbeddings::Run(Ops& ops, const Activation& x) const {
  const Activation mixed = ops.Linear(x, projection);
  ops.Scale(mixed, 1 / std::sqrt(static_cast<float>(projection.inputs)));
  ops.NormalizeInPlace(mixed, norm);
  const Activation rows = ops.Gather(table, projection.outputs, ops.batch().ids);
  ops.Scale(rows, std::sqrt(static_cast<float>(norm.width)));
  ops.Add(mixed, rows);
  ops.Scale(mixed, 1 / std::numbers::sqrt2_v<float>);
  ops.KeepLayerInputs(mixed);
}

}  // namespace ballast
