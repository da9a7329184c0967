#pragma once

#include <optional>

#include "core/kernels/activation_function.h"
#include "core/nn/layer.h"

namespace ballast {

// A feed-forward network: down(activation(up(x))), or if it is gated down(activation(gate(x)) * up(x)).
struct Mlp final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const LinearSpec& output() const override { return down; }

  ActivationFunction activation = ActivationFunction::kSilu;
  std::optional<LinearSpec> gate;
  // With twice as many outputs as `down` has inputs, its first half is the gate.
  LinearSpec up;
  LinearSpec down;
};

}  // namespace ballast
