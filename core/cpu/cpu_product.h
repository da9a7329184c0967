#pragma once

#include <optional>

#include "core/base/bf16_products.h"
#include "core/kernels/matmul.h"
#include "core/kernels/matmul_quantized.h"
#include "core/nn/activation.h"
#include "core/nn/network.h"
#include "core/torch/aten_product.h"

namespace ballast {

// y += x * weights on the CPU, a slice of the weights at a time, with the kernel that suits the number of
// tokens.
class CpuProduct {
 public:
  CpuProduct(const Rows& x, const Rows& y, const MatrixFormat& format, bool overwrite,
             Bf16Products bf16 = Bf16Products::kWidened)
      : whole_{
            .x = x, .y = y, .dtype = format.dtype, .input_major = format.input_major, .overwrite = overwrite},
        quantization_(format.quantization),
        bf16_(bf16) {}

  // A slice is a run of stored rows: some of the outputs or their tiles, or if they are input-major some of
  // the inputs.
  void AddSlice(int64_t first, int64_t count, const std::byte* weights);

 private:
  void AddTiles(int64_t first, int64_t count, const std::byte* tiles);

  const Product whole_;
  const Quantization quantization_;
  const Bf16Products bf16_;
  std::optional<AtenProduct> aten_;
  Activation storage_;
  std::optional<PackedInput> packed_;
  std::optional<QuantizedInput> quantized_;
};

}  // namespace ballast
