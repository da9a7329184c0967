#pragma once

#include <array>
#include <cmath>

#include "core/kernels/activation_function.h"
#include "core/torch/kernels/device_code.h"

namespace ballast::gpu {

// Those of the standard library take references, which a GPU cannot make to the host's constants.
BALLAST_DEVICE int Least(int a, int b) { return a < b ? a : b; }
BALLAST_DEVICE int Most(int a, int b) { return a > b ? a : b; }
BALLAST_DEVICE int Covering(int count, int unit) { return (count + unit - 1) / unit; }

// A NaN stays one.
BALLAST_DEVICE float Clamp(float value, float least, float most) {
  if (value < least) return least;
  return value > most ? most : value;
}

BALLAST_DEVICE float Sigmoid(float x) { return 1 / (1 + expf(-x)); }
BALLAST_DEVICE float Softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

BALLAST_DEVICE float Apply(ActivationFunction function, float x) {
  switch (function) {
    case ActivationFunction::kSilu:
      return x * Sigmoid(x);
    case ActivationFunction::kGelu:
      return 0.5F * x * (1 + erff(x * 0.70710678F));
    case ActivationFunction::kGeluTanh:
      return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    case ActivationFunction::kQuickGelu:
      return x * Sigmoid(1.702F * x);
    case ActivationFunction::kRelu:
      return x < 0 ? 0 : x;
    case ActivationFunction::kTanh:
      return tanhf(x);
    case ActivationFunction::kSigmoid:
      return Sigmoid(x);
    case ActivationFunction::kIdentity:
      break;
  }
  return x;
}

// Over each run of so many lanes of a warp. Each of them gets the result.
template <int kLanes = kWarpThreads>
BALLAST_DEVICE float SumOfLanes(float value) {
  BALLAST_UNROLL
  for (int apart = kLanes / 2; apart > 0; apart /= 2) value += ShuffleXor(value, apart);
  return value;
}

BALLAST_DEVICE float HighestOfLanes(float value) {
  BALLAST_UNROLL
  for (int apart = kWarpThreads / 2; apart > 0; apart /= 2) value = fmaxf(value, ShuffleXor(value, apart));
  return value;
}

// Shared memory for one sum over a block. A kernel uses each only once.
template <int kThreads>
struct BlockSum {
  // Every thread gets the result.
  BALLAST_DEVICE float Of(float value) {
    value = SumOfLanes(value);
    if (ThreadIndex() % kWarpThreads == 0) warps[ThreadIndex() / kWarpThreads] = value;
    Barrier();
    float sum = 0;
    BALLAST_UNROLL
    for (const float part : warps) sum += part;
    return sum;
  }

  std::array<float, kThreads / kWarpThreads> warps;
};

}  // namespace ballast::gpu
