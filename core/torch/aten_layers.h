#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "core/kernels/activation_function.h"
#include "core/nn/batch.h"
#include "core/nn/specs.h"

namespace ballast {

// Parts of layers in ATen, which serving on a GPU and training share.

// [token][3][half]: cosines, and then sines with the sign of their half.
std::vector<float> RotationTable(const RotarySpec& rotary, const Batch& batch);
// `angles` is that table as [token, 1, 3, half]. A `direction` of -1 turns back.
void RotateInPlace(const at::Tensor& x, int64_t head_size, const at::Tensor& angles, int direction = 1);
void ActivateInPlace(at::Tensor x, ActivationFunction function);

inline constexpr double kQuickGeluSlope = 1.702;

}  // namespace ballast
