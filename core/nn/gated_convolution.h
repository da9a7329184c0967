#pragma once

#include "core/nn/layer.h"
#include "core/nn/specs.h"

namespace ballast {

// LFM2's mixer: a short convolution with a gate before it and a gate after it.
struct GatedConvolution final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const LinearSpec& output() const override { return output_projection; }
  StateSpec state() const override { return RecurrentSpec{convolution.state_floats()}; }

  LinearSpec input_projection;  // The two gates, and then the input.
  ConvolutionSpec convolution;
  LinearSpec output_projection;
};

}  // namespace ballast
