#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/kernels/activation_function.h"
#include "core/nn/layer.h"
#include "core/weights/weight_spec.h"

namespace ballast {

// How a token's scores, one for each expert, become a choice of experts and a weight for each.
struct RouterSpec {
  enum class Scoring : uint8_t { kSoftmax, kSigmoid };

  Scoring scoring = Scoring::kSoftmax;
  int64_t chosen = 1;                  // How many experts each token goes through.
  bool renormalizes = true;            // The weights of those are divided by their sum.
  float scale = 1;                     // Then they are multiplied by this,
  WeightId expert_scales = kNoWeight;  // and each by its expert's entry here.
  WeightId choice_bias = kNoWeight;    // Added to the sigmoids to choose experts, but not to weigh them.
};

// Gated MLPs of one size. Each LinearSpec has the sizes of one expert. Its weight is the stack of all their
// matrices, and its bias is a table with a row for each.
struct ExpertsSpec {
  int64_t count = 0;
  RouterSpec router;
  LinearSpec up;  // The first half of its outputs is the gate.
  LinearSpec down;
  ActivationFunction activation = ActivationFunction::kSilu;
  // Set for gpt-oss's SwiGLU, in place of `activation`. The gate and its factor are both clamped to this
  // limit, and 1 is added to the factor.
  std::optional<float> clamp;
  bool interleaved = false;  // With `clamp`: the outputs of `up` alternate between the gate and its factor.
  // If it is set, this table has the biases of the gate, and that of `up` has only those of its factor.
  WeightId gate_bias = kNoWeight;
};

// A mixture of experts: each token goes through the few that its router chooses, and through the shared one.
struct Mixture final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const ExpertsSpec* experts() const override { return &routed; }

  LinearSpec router;
  ExpertsSpec routed;
  std::shared_ptr<const Branch> shared;   // An MLP, or null.
  std::optional<LinearSpec> shared_gate;  // The sigmoid of its one output weighs the shared expert.
};

}  // namespace ballast
