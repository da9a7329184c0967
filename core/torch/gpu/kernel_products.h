#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "core/formats/matrix.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/gpu/gpu_step.h"
#include "core/weights/weight_slice.h"

namespace ballast {

// The number of its format. Nothing if no kernel reads it.
std::optional<uint8_t> KernelFormatOf(const Encoding& encoding);

// Whether a trusted kernel multiplies by that layer's matrix, once the inputs are in its order.
bool HasProductKernel(const GpuStep& step, const WeightStore& weights, const LinearSpec& linear);

struct ProductInput {
  at::Tensor x;
  // With an epsilon, x passes through an RMS norm first, which may have a weight.
  std::optional<float> epsilon;
  at::Tensor norm_weight;
};

// Gathers products of one input into as few launches as their formats allow.
class ProductLaunches {
 public:
  struct Terms {
    gpu::Outcome outcome = gpu::Outcome::kOverwrite;
    ActivationFunction function = ActivationFunction::kIdentity;
    float scale = 1;
  };
  // Where the product of a whole matrix with some of the input's rows goes.
  struct Target {
    int64_t first_row = 0;  // Of the input.
    int64_t rows = 0;
    int64_t outputs = 0;
    gpu::Values y;  // From the first of those rows.
    gpu::Values bias;
  };

  ProductLaunches(GpuStep& step, ProductInput input, const Terms& terms);

  // The slice must stay in place until Launch().
  void Add(const Matrix& matrix, const WeightSlice& slice, const Target& target);
  void Launch();

 private:
  GpuStep& step_;
  const ProductInput input_;
  const Terms terms_;
  const Matrix* matrix_ = nullptr;  // One of those that the pieces are of.
  std::vector<gpu::ProductPiece> pieces_;
};

// ForEachGpuPiece(), in one launch for each piece, for a quantized format that has a kernel.
void ExpandPieces(GpuStep& step, const Matrix& matrix, int64_t lines, const WeightSlice& slice,
                  at::ScalarType type, const PieceVisitor& visit);

}  // namespace ballast
