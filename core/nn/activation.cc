#include "core/nn/activation.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

namespace ballast {

// A decode step makes hundreds of these, so it goes around the dispatcher.
Activation::Activation(int64_t count, int64_t width)
    : tensor_(std::make_shared<const at::Tensor>(at::detail::empty_cpu({count, width}, at::kFloat))),
      rows_{static_cast<float*>(tensor_->data_ptr()), count, width, width} {}

Activation::Activation(at::Tensor tensor)
    : tensor_(std::make_shared<const at::Tensor>(std::move(tensor))),
      rows_{nullptr, tensor_->size(0), tensor_->size(1), tensor_->size(1)} {}

Activation Activation::Columns(int64_t first, int64_t columns) const {
  if (rows_.data == nullptr) return Activation(tensor_->narrow(1, first, columns));
  Activation view = *this;
  view.rows_ = rows_.Columns(first, columns);
  return view;
}

}  // namespace ballast
