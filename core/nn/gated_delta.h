#pragma once

#include <optional>

#include "core/nn/layer.h"
#include "core/nn/specs.h"

namespace ballast {

// Qwen's Gated DeltaNet: a short convolution, the gated delta rule, and a norm with a gate.
struct GatedDeltaMixer : Branch {
  Activation Run(Ops& ops, Activation x) const final;
  const LinearSpec& output() const override { return output_projection; }
  StateSpec state() const override { return RecurrentSpec{convolution.state_floats() + rule.state_floats()}; }

  ConvolutionSpec convolution;
  DeltaRuleSpec rule;
  NormSpec norm;
  LinearSpec output_projection;

 protected:
  struct Inputs {
    Activation qkv;
    Activation gate;
    Activation strengths;
    Activation dt;
  };

  virtual Inputs Project(Ops& ops, const Activation& x) const = 0;
};

// Qwen3.5's has a product for each input.
struct SeparateDeltaMixer final : GatedDeltaMixer {
  LinearSpec qkv_projection;
  LinearSpec gate_projection;
  LinearSpec strength_projection;
  LinearSpec dt_projection;

 private:
  Inputs Project(Ops& ops, const Activation& x) const override;
};

// Qwen3-Next's has two products, whose outputs are grouped by key head.
struct GroupedDeltaMixer final : GatedDeltaMixer {
  LinearSpec wide_projection;    // The query, the key, the values and their gates.
  LinearSpec narrow_projection;  // The strengths and dt.
  // GGUF has the gates apart. The wide product's outputs are then not grouped.
  std::optional<LinearSpec> gate_projection;

 private:
  Inputs Project(Ops& ops, const Activation& x) const override;
};

}  // namespace ballast
