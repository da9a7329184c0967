#include "core/cpu/cpu_product.h"

#include <algorithm>

#include "core/estimate/footprint.h"
#include "core/kernels/instruction_sets.h"

namespace ballast {

void CpuProduct::AddTiles(int64_t first, int64_t count, const std::byte* tiles) {
  if (!quantized_) {
    storage_ = Activation(1, QuantizedInput::Bytes(whole_.x) / 4);
    quantized_.emplace(whole_.x, quantization_, reinterpret_cast<std::byte*>(storage_.rows().data));
  }
  const int64_t output = first * kOutputsInTile;
  MultiplyQuantized(*quantized_, tiles,
                    whole_.y.Columns(output, std::min(count * kOutputsInTile, whole_.y.width - output)),
                    whole_.overwrite);
}

void CpuProduct::AddSlice(int64_t first, int64_t count, const std::byte* weights) {
  if (quantization_ != Quantization::kNone) {
    AddTiles(first, count, weights);
    return;
  }
  const Rows& x = whole_.x;
  Product product = whole_;
  product.weights = weights;
  if (whole_.input_major) {
    product.x = x.Columns(first, count);
    product.overwrite = whole_.overwrite && first == 0;
  } else {
    product.y = whole_.y.Columns(first, count);
  }
  const bool bf16_rows = whole_.dtype == DType::kBF16 && !whole_.input_major;
  if (bf16_rows && bf16_ == Bf16Products::kAten && x.count >= kLeastAtenTokens &&
      reinterpret_cast<uintptr_t>(weights) % 2 == 0) {
    if (!aten_) aten_.emplace(x);
    aten_->Multiply(product);
    return;
  }
  if (x.count < kLeastTokensToPack) {
    MultiplyStreaming(product);
    return;
  }
  if (!packed_) {
    storage_ = Activation(1, PackedInput::Floats(x));
    packed_.emplace(x, storage_.rows().data,
                    bf16_rows && bf16_ == Bf16Products::kNative && UsesAmx() && x.width % 2 == 0);
  }
  MultiplyPacked(product, *packed_, whole_.input_major ? first : 0);
}

}  // namespace ballast
