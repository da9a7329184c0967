#pragma once

#include <cstdint>
#include <memory>

#include "core/kernels/rows.h"

namespace at {
class Tensor;
}  // namespace at

namespace ballast {

// A LibTorch tensor of f32, one row for each token, that code can pass around without including LibTorch.
// Copies and views share the storage.
class Activation {
 public:
  Activation() = default;

  // Uninitialized, on the host.
  Activation(int64_t count, int64_t width);

  const Rows& rows() const { return rows_; }

  Activation Columns(int64_t first, int64_t columns) const {
    Activation view = *this;
    view.rows_ = rows_.Columns(first, columns);
    return view;
  }

 private:
  std::shared_ptr<const at::Tensor> tensor_;
  Rows rows_;
};

}  // namespace ballast
