#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/nn/adapted_rows.h"
#include "core/weights/weight_store.h"

namespace ballast {

// A store's weights as tensors on its GPU.

// y = x * weights + bias for a whole linear layer, with its adapters, a slice at a time.
void MultiplyOnGpu(WeightStore& weights, const LinearSpec& linear, const at::Tensor& x, const at::Tensor& y,
                   const LinearOptions& options);

// The product alone, as y = if `overwrite` and else as y +=, over the slices that for_each_slice(visit)
// gives. For a stack of experts, those are one expert's.
void MultiplyByGpuSlices(const WeightStore& weights, const LinearSpec& linear, const at::Tensor& x,
                         const at::Tensor& y, bool overwrite,
                         const std::function<void(const SliceVisitor&)>& for_each_slice);

// A norm or a bias: a flat view, in the store's gpu_dtype().
at::Tensor VectorOnGpu(const WeightStore& weights, WeightId id, c10::Device device);

// Calls visit(first, lines) for runs of the slice's lines, as `type`. A slice that is stored so is one view
// of its buffer; any other is decoded a piece at a time. `lines` are the matrix's, or for a stack one
// expert's.
void ForEachGpuPiece(const Matrix& matrix, int64_t lines, const WeightSlice& slice, c10::Device device,
                     at::ScalarType type, const std::function<void(int64_t, const at::Tensor&)>& visit);

}  // namespace ballast
