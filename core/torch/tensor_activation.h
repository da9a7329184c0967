#pragma once

#include <ATen/core/Tensor.h>

#include "core/nn/activation.h"

namespace ballast {

// An activation whose storage is a tensor of two dimensions, of any type and on any device. Its rows() have
// the sizes and no data.
Activation AsActivation(at::Tensor tensor);

// The tensor of an activation that AsActivation() made, or of a view of one.
const at::Tensor& TensorOf(const Activation& activation);

}  // namespace ballast
