#include "core/torch/aten_product.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/linear.h>
#include <c10/core/InferenceMode.h>

#include "core/kernels/parallel.h"

namespace ballast {

struct AtenProduct::Input {
  c10::InferenceMode inference;
  at::Tensor tensor;
};

AtenProduct::AtenProduct(const Rows& x) : input_(std::make_unique<Input>()) {
  input_->tensor = at::from_blob(x.data, {x.count, x.width}, {x.stride, 1}, at::kFloat).to(at::kBFloat16);
}

AtenProduct::~AtenProduct() = default;

void AtenProduct::Multiply(const Product& product) const {
  const Rows& y = product.y;
  const at::Tensor weights =
      at::from_blob(const_cast<std::byte*>(product.weights), {y.width, product.x.width}, at::kBFloat16);
  const at::Tensor result = at::linear(input_->tensor, weights).contiguous();
  const auto* sums = result.const_data_ptr<at::BFloat16>();
  ParallelFor(y.count, [&](int64_t token) {
    float* to = y[token];
    const at::BFloat16* from = sums + token * y.width;
    for (int64_t n = 0; n < y.width; ++n)
      to[n] = (product.overwrite ? 0 : to[n]) + static_cast<float>(from[n]);
  });
}

}  // namespace ballast
