#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/weights/weight_store.h"

namespace ballast {

// The base's matrices, for products in either direction. A view of one lasts only as long as its pin, and
// nothing keeps it: the backward pass reads the weights again. Only this folder's sources include this.
class FrozenWeights {
 public:
  using Visitor = std::function<void(int64_t first, const at::Tensor& rows)>;

  // With `bf16`, ATen multiplies in that. Otherwise products are in f32, on the CPU by Ballast's kernels.
  FrozenWeights(WeightStore& weights, bool bf16, std::function<bool()> abandoned);

  c10::Device device() const { return device_; }
  WeightStore& weights() const { return weights_; }
  // A copy on the device, or on the CPU a view.
  at::Tensor OnDevice(std::span<const float> values) const;

  // y += x * weights, or y = if `overwrite`.
  void Forward(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite) const;
  // dx += dy * weights, transposed.
  void Backward(const at::Tensor& dy, const LinearSpec& linear, const at::Tensor& dx) const;

  // Visits runs of the matrix's outputs, or of its inputs if it is input-major, in their stored order.
  void ForEachPiece(const LinearSpec& linear, const Visitor& visit) const;
  // What Multiply() takes for `x`.
  at::Tensor Operand(const at::Tensor& x) const { return x.to(type_); }
  // out += in * piece, or its transpose.
  void Multiply(const at::Tensor& in, const at::Tensor& piece, bool transposed, const at::Tensor& out,
                bool overwrite) const;

 private:
  void Product(const at::Tensor& x, const LinearSpec& linear, bool forward, const at::Tensor& y,
               bool overwrite) const;
  void VisitPinned(const Matrix& matrix, const WeightSlice& slice, const Visitor& visit) const;

  WeightStore& weights_;
  const c10::Device device_;
  const at::ScalarType type_;
  const std::function<bool()> abandoned_;
};

}  // namespace ballast
