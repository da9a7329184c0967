#include "core/torch/aten_layers.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <functional>

namespace ballast {

std::vector<float> RotationTable(const RotarySpec& rotary, const Batch& batch) {
  const int64_t half = std::ssize(rotary.frequencies);
  const int64_t tokens = std::ssize(batch.positions);
  std::vector<float> table(tokens * 3 * half);
  const Rows rows{table.data(), tokens, 3 * half, 3 * half};
  rotary.WriteAngles(batch, rows.Columns(0, half), rows.Columns(2 * half, half));
  for (int64_t token = 0; token < tokens; ++token)
    std::transform(rows[token] + 2 * half, rows[token] + 3 * half, rows[token] + half, std::negate());
  return table;
}

void RotateInPlace(const at::Tensor& x, int64_t head_size, const at::Tensor& angles, int direction) {
  const int64_t half = angles.size(3);
  const at::Tensor halves = x.unflatten(1, {-1, head_size}).narrow(2, 0, 2 * half).unflatten(2, {2, half});
  const at::Tensor swapped = halves.flip(2);
  halves.mul_(angles.narrow(2, 0, 1)).addcmul_(swapped, angles.narrow(2, 1, 2), direction);
}

void ActivateInPlace(at::Tensor x, ActivationFunction function) {
  switch (function) {
    case ActivationFunction::kTanh:
      x.tanh_();
      break;
    case ActivationFunction::kSigmoid:
      x.sigmoid_();
      break;
    case ActivationFunction::kIdentity:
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
