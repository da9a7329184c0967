#include "core/cpu/warm_up.h"

#include <algorithm>

#include "core/kernels/elementwise.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/matmul.h"
#include "core/kernels/matmul_quantized.h"
#include "core/kernels/parallel.h"
#include "core/nn/activation.h"

namespace ballast {
namespace {

Activation Zeros(int64_t count, int64_t width) {
  Activation zeros(count, width);
  std::fill_n(zeros.rows().data, count * width, 0);
  return zeros;
}

}  // namespace

void WarmUp(int threads, Bf16Products bf16) {
  SetComputeThreads(threads);
  constexpr int64_t kTokens = 256;
  constexpr int64_t kInputs = 256;
  const int64_t outputs = int64_t{96} * ComputeThreads();
  const Activation x = Zeros(kTokens, kInputs);
  const Activation y = Zeros(kTokens, outputs);
  const Activation weights = Zeros(outputs, kInputs);
  const Activation storage(1, PackedInput::Floats(x.rows()));
  const auto product = [&](int64_t tokens, DType dtype) {
    return Product{x.rows().Slice(0, tokens), y.rows().Slice(0, tokens),
                   reinterpret_cast<const std::byte*>(weights.rows().data), dtype};
  };
  const PackedInput packed(x.rows(), storage.rows().data);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    MultiplyStreaming(product(1, dtype));
    MultiplyPacked(product(kTokens, dtype), packed, 0);
  }
  if (bf16 == Bf16Products::kNative && UsesAmx())
    MultiplyPacked(product(kTokens, DType::kBF16), {x.rows(), storage.rows().data, true}, 0);
  for (const Quantization quantization : {Quantization::kInt8, Quantization::kInt4}) {
    for (const int64_t tokens : {int64_t{1}, kTokens}) {
      const Product p = product(tokens, DType::kF32);
      MultiplyQuantized({p.x, quantization, reinterpret_cast<std::byte*>(storage.rows().data)}, p.weights,
                        p.y, true);
    }
  }
  Activate(y.rows(), ActivationFunction::kSilu, nullptr);
}

}  // namespace ballast
