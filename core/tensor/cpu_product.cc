#include "core/tensor/cpu_product.h"

#include "core/plan/footprint.h"

namespace ballast {

void CpuProduct::AddSlice(int64_t first, int64_t count, const std::byte* weights) {
  const Rows& x = whole_.x;
  Product product = whole_;
  product.weights = weights;
  if (whole_.input_major) {
    product.x = x.Columns(first, count);
    product.overwrite = whole_.overwrite && first == 0;
  } else {
    product.y = whole_.y.Columns(first, count);
  }
  const bool suits_aten = aten_for_bf16_ && whole_.dtype == DType::kBF16 && !whole_.input_major &&
                          x.count >= kLeastAtenTokens && reinterpret_cast<uintptr_t>(weights) % 2 == 0;
  if (x.count < kLeastTokensToPack) {
    MultiplyStreaming(product);
  } else if (suits_aten) {
    if (!aten_) aten_.emplace(x);
    aten_->Multiply(product);
  } else {
    if (!packed_) {
      storage_ = Activation(1, PackedInput::Floats(x));
      packed_.emplace(x, storage_.rows().data);
    }
    MultiplyPacked(product, *packed_, whole_.input_major ? first : 0);
  }
}

}  // namespace ballast
