#pragma once

#include <cstdint>
#include <memory>

#include "core/kernels/rows.h"

namespace at {
class Tensor;
}  // namespace at

namespace ballast {

// A LibTorch tensor, one row for each token, that code can pass around without including LibTorch.
// Copies and views share the storage.
class Activation {
 public:
  Activation() = default;

  // Uninitialized f32, on the host.
  Activation(int64_t count, int64_t width);
  // On a GPU, where rows() has the sizes and no data.
  explicit Activation(at::Tensor tensor);

  const at::Tensor& tensor() const { return *tensor_; }

  const Rows& rows() const { return rows_; }

  Activation Columns(int64_t first, int64_t columns) const;

 private:
  std::shared_ptr<const at::Tensor> tensor_;
  Rows rows_;
};

}  // namespace ballast
