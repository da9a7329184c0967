#include "core/tensor/activation.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

namespace ballast {

// A decode step makes hundreds of these, so it goes around the dispatcher.
Activation::Activation(int64_t count, int64_t width)
    : tensor_(std::make_shared<const at::Tensor>(at::detail::empty_cpu({count, width}, at::kFloat))),
      rows_{static_cast<float*>(tensor_->data_ptr()), count, width, width} {}

}  // namespace ballast
