#include "core/nn/mamba.h"

#include "core/nn/ops.h"

namespace ballast {

Activation Mamba1Mixer::Run(Ops& ops, Activation x) const {
  const int64_t channels = scan.sizes.channels;
  const Activation both = ops.Linear(x, input_projection);
  x = both.Columns(0, channels);
  Activation gate = both.Columns(channels, channels);
  ops.Convolve(x, convolution);

  const Activation selected = ops.Linear(x, x_projection);
  const int64_t rank = dt_projection.inputs;
  const int64_t size = scan.sizes.state_size;
  const Activation dt = ops.Linear(selected.Columns(0, rank), dt_projection);
  const Activation y =
      ops.Scan(x, dt, selected.Columns(rank, size), selected.Columns(rank + size, size), scan);
  ops.Activate(gate, ActivationFunction::kSilu, &y);
  return gate;
}

Activation Mamba2Mixer::Run(Ops& ops, Activation x) const {
  const int64_t channels = scan.sizes.channels;
  const Activation all = ops.Linear(x, input_projection);
  Activation gate = all.Columns(0, channels);
  x = all.Columns(channels, convolution.channels);
  const Activation dt = all.Columns(channels + convolution.channels, scan.sizes.heads);
  ops.Convolve(x, convolution);

  const int64_t size = scan.sizes.groups * scan.sizes.state_size;
  const Activation y =
      ops.Scan(x.Columns(0, channels), dt, x.Columns(channels, size), x.Columns(channels + size, size), scan);
  ops.Activate(gate, ActivationFunction::kSilu, &y);
  ops.NormalizeInPlace(gate, norm);
  return gate;
}

}  // namespace ballast
