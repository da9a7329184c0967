#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/weights/weight_store.h"

namespace ballast {

// A store's weights as tensors on its GPU.

using PieceVisitor = std::function<void(int64_t first_line, const at::Tensor& lines)>;

// Visits runs of the slice's lines, as `type`. A slice that is stored so is one view of its buffer; any other
// is decoded a piece at a time. `lines` are the matrix's, or for a stack one expert's.
void ForEachGpuPiece(const Matrix& matrix, int64_t lines, const WeightSlice& slice, c10::Device device,
                     at::ScalarType type, const PieceVisitor& visit);

// That function, or another that does the same.
using PieceWalk = std::function<decltype(ForEachGpuPiece)>;

// The product alone, as y = if `overwrite` and else as y +=, over the slices that for_each_slice(visit)
// gives. For a stack of experts, those are one expert's. It takes kStepTokens at a time, since cuBLAS rounds
// differently for each size of product.
void MultiplyByGpuSlices(const WeightStore& weights, const LinearSpec& linear, const at::Tensor& x,
                         const at::Tensor& y, bool overwrite,
                         const std::function<void(const SliceVisitor&)>& for_each_slice,
                         const PieceWalk& walk = ForEachGpuPiece);

// A norm or a bias: a flat view, in the store's gpu_dtype(). Undefined for kNoWeight.
at::Tensor VectorOnGpu(const WeightStore& weights, WeightId id, c10::Device device);

}  // namespace ballast
