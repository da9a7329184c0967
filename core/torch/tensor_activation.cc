#include "core/torch/tensor_activation.h"

#include <memory>
#include <utility>

namespace ballast {
namespace {

struct TensorStorage final : Activation::Storage {
  explicit TensorStorage(at::Tensor held) : tensor(std::move(held)) {}

  std::shared_ptr<const Storage> Columns(int64_t first, int64_t columns) const override {
    return std::make_shared<const TensorStorage>(tensor.narrow(1, first, columns));
  }

  const at::Tensor tensor;
};

}  // namespace

Activation AsActivation(at::Tensor tensor) {
  const Rows sizes{nullptr, tensor.size(0), tensor.size(1), tensor.size(1)};
  return {std::make_shared<const TensorStorage>(std::move(tensor)), sizes};
}

const at::Tensor& TensorOf(const Activation& activation) {
  return dynamic_cast<const TensorStorage&>(*activation.storage()).tensor;
}

}  // namespace ballast
