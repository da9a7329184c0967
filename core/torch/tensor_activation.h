#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "core/nn/activation.h"

namespace ballast {

// A tensor of two dimensions, of any type and on any device. Its activation's rows() have the sizes and no
// data.
class TensorStorage : public Activation::Storage {
 public:
  // It may be computed only now.
  virtual const at::Tensor& tensor() const = 0;
  std::shared_ptr<const Storage> Columns(int64_t first, int64_t columns) const final;
};

Activation AsActivation(at::Tensor tensor);

// The tensor of an activation with a TensorStorage, or of a view of one.
const at::Tensor& TensorOf(const Activation& activation);

}  // namespace ballast
