#pragma once

#include "core/nn/layer.h"

namespace ballast {

// What Mamba and Mamba-2 share: a short convolution, a selective scan and a gate.
struct MambaMixer : Branch {
  const LinearSpec& output() const override { return output_projection; }
  StateSpec state() const override { return RecurrentSpec{convolution.state_floats() + scan.state_floats()}; }
  bool needs_f32() const override { return whole_network_in_f32; }

  LinearSpec input_projection;
  ConvolutionSpec convolution;
  SelectiveScanSpec scan;
  LinearSpec output_projection;
  // The scan itself is always in f32. A network that is all Mamba wants its residual stream in f32 too.
  bool whole_network_in_f32 = false;
};

// dt, B and C are projected from the convolution's result.
struct Mamba1Mixer final : MambaMixer {
  Activation Run(Ops& ops, Activation x) const override;

  LinearSpec x_projection;
  LinearSpec dt_projection;
};

// One product gives the gate, the convolution's input (the channels, B and C), and dt.
struct Mamba2Mixer final : MambaMixer {
  Activation Run(Ops& ops, Activation x) const override;

  NormSpec norm;
};

}  // namespace ballast
