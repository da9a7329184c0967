#include "core/torch/tensor_activation.h"

#include <memory>
#include <utility>

namespace ballast {
namespace {

class GivenTensor final : public TensorStorage {
 public:
  explicit GivenTensor(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  const at::Tensor& tensor() const override { return tensor_; }

 private:
  const at::Tensor tensor_;
};

}  // namespace

std::shared_ptr<const Activation::Storage> TensorStorage::Columns(int64_t first, int64_t columns) const {
  return std::make_shared<const GivenTensor>(tensor().narrow(1, first, columns));
}

Activation AsActivation(at::Tensor tensor) {
  const Rows sizes{nullptr, tensor.size(0), tensor.size(1), tensor.size(1)};
  return {std::make_shared<const GivenTensor>(std::move(tensor)), sizes};
}

const at::Tensor& TensorOf(const Activation& activation) {
  return dynamic_cast<const TensorStorage&>(*activation.storage()).tensor();
}

}  // namespace ballast
