#include "core/nn/gated_convolution.h"

#include "core/nn/ops.h"

namespace ballast {

Activation GatedConvolution::Run(Ops& ops, Activation x) const {
  const int64_t channels = convolution.channels;
  const Activation all = ops.Linear(x, input_projection);
  const Activation before = all.Columns(0, channels);
  const Activation after = all.Columns(channels, channels);
  x = all.Columns(2 * channels, channels);
  ops.Activate(x, ActivationFunction::kIdentity, &before);
  ops.Convolve(x, convolution);
  ops.Activate(x, ActivationFunction::kIdentity, &after);
  return x;
}

}  // namespace ballast
