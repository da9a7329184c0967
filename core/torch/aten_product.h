#pragma once

#include <memory>

#include "core/kernels/matmul.h"

namespace ballast {

// Multiplies by bf16 weights with ATen, which rounds the input and the result to bf16.
class AtenProduct {
 public:
  explicit AtenProduct(const Rows& x);
  ~AtenProduct();

  // `product.x` is the rows given above, and its weights are bf16, output-major and on an even address.
  void Multiply(const Product& product) const;

 private:
  struct Input;
  std::unique_ptr<Input> input_;
};

}  // namespace ballast
