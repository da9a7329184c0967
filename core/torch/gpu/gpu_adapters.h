#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>

#include "core/nn/adapted_rows.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// One slice of an adapter's factor, on the GPU, and what to do with it.
struct FactorProduct {
  const Matrix& factor;
  const WeightSlice& slice;
  // Without it, the product is of the layer's input, and overwrites `out`. With it, it adds to `out`.
  const at::Tensor* narrowed;
  int64_t first_row;  // Of the layer's input.
  at::Tensor out;     // A row for each token, and a column for each line of the whole factor.
  float scale;
};

// Adds the adapters' terms of a linear layer to y. multiply() must queue its work before it returns.
void AdaptOnGpu(GpuStep& step, std::span<const AdaptedRows> adapted, const LinearSpec& linear,
                const at::Tensor& y, const std::function<void(const FactorProduct&)>& multiply);

}  // namespace ballast
