#pragma once

#include <cstdint>
#include <memory>

#include "core/nn/experts.h"
#include "core/nn/mlp.h"

namespace ballast {

// Brings in a layer's part of the LayerEmbeddings: projection(activation(gate(x)) * embedding).
struct EmbeddingGate final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const LinearSpec& output() const override { return projection; }

  int64_t layer = 0;
  ActivationFunction activation = ActivationFunction::kGeluTanh;
  LinearSpec gate;
  LinearSpec projection;
};

// The sum of an MLP and a mixture of experts. Each has norms of its own on both sides, and the router has a
// third before it, so the branch takes the stream as it is.
struct MlpBesideExperts final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const ExpertsSpec* experts() const override { return &routed; }

  NormSpec mlp_input_norm;
  std::shared_ptr<const Mlp> mlp;
  NormSpec mlp_output_norm;
  NormSpec router_norm;
  LinearSpec router;
  NormSpec routed_input_norm;
  ExpertsSpec routed;
  NormSpec routed_output_norm;
};

}  // namespace ballast
