#pragma once

#include "core/nn/activation.h"
#include "core/nn/specs.h"

namespace ballast {

class Ops;

// Gemma 4's per-layer embeddings. A token has one for each layer: a part of its row of a second table, mixed
// with a projection of its usual embedding.
struct LayerEmbeddings {
  // Works them out from the stream `x`, which no layer has changed yet, and leaves them for
  // Ops::LayerInput().
  void Run(Ops& ops, const Activation& x) const;

  LinearSpec projection;
  NormSpec norm;  // As wide as one layer's embedding.
  WeightId table = kNoWeight;
};

}  // namespace ballast
