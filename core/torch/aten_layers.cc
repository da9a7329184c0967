#include "core/torch/aten_layers.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <functional>

namespace ballast {

std::vector<float> RotationTable(const RotarySpec& rotary, std::span<const int32_t> positions) {
  const size_t half = rotary.frequencies.size();
  std::vector<float> table(positions.size() * 3 * half);
  for (size_t token = 0; token < positions.size(); ++token) {
    float* own = &table[token * 3 * half];
    rotary.WriteAngles(positions[token], own, own + 2 * half);
    std::transform(own + 2 * half, own + 3 * half, own + half, std::negate());
  }
  return table;
}

void RotateInPlace(const at::Tensor& x, const at::Tensor& angles, int direction) {
  const at::Tensor halves = x.unflatten(1, {-1, 2, angles.size(3)});
  const at::Tensor swapped = halves.flip(2);
  halves.mul_(angles.narrow(2, 0, 1)).addcmul_(swapped, angles.narrow(2, 1, 2), direction);
}

void ActivateInPlace(at::Tensor x, ActivationFunction function) {
  switch (function) {
    case ActivationFunction::kTanh:
      x.tanh_();
      break;
    case ActivationFunction::kSilu:
      at::silu_(x);
      break;
    case ActivationFunction::kGelu:
      at::gelu_(x);
      break;
    case ActivationFunction::kGeluTanh:
      at::gelu_(x, "tanh");
      break;
    case ActivationFunction::kQuickGelu:
      x.mul_(x.mul(kQuickGeluSlope).sigmoid_());
      break;
    case ActivationFunction::kRelu:
      x.relu_();
      break;
  }
}

}  // namespace ballast
