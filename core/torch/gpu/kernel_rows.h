#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "core/nn/specs.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// Launches of the kernels that work on each token's row by itself. A tensor that is absent is undefined.

// `y` may be `x`.
void LaunchNorm(GpuStep& step, const at::Tensor& x, const at::Tensor& y, const NormSpec& norm,
                const at::Tensor& weight, const at::Tensor& bias);

// x = function(x * scale), with `other` as its role says.
struct ElementwiseWork {
  float scale = 1;
  ActivationFunction function = ActivationFunction::kIdentity;
  gpu::Operand role = gpu::Operand::kNone;
  at::Tensor other;
};
void LaunchElementwise(GpuStep& step, const at::Tensor& x, const ElementwiseWork& work);

at::Tensor LaunchSelect(GpuStep& step, const at::Tensor& x, std::span<const int32_t> rows);

inline constexpr size_t kMostInterleavedParts = 4;
at::Tensor LaunchDeinterleave(GpuStep& step, const at::Tensor& x, std::span<const int64_t> parts);

// The blocks of a kernel that works value by value.
std::array<int64_t, 3> BlocksOver(const at::Tensor& x);

}  // namespace ballast
