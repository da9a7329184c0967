#include "core/formats/encoding.h"

#include <algorithm>
#include <array>

#include "core/formats/quantized.h"

namespace ballast {
namespace {

template <DType kDType>
constexpr Encoding PlainEncoding(std::string_view name) {
  const auto decode = [](const std::byte* row, int64_t width, float* panel) {
    Widen(row, kDType, width, panel);
  };
  return {name, 1, 1, SizeOf(kDType), decode, kDType};
}

template <Quantization kTiles>
constexpr Encoding TiledEncoding(std::string_view name) {
  const auto decode = [](const std::byte* row, int64_t width, float* panel) {
    DequantizeTile(kTiles, row, width, panel);
  };
  return {name, kOutputsInTile, kInputsInBlock, BlockBytes(kTiles), decode, kTiles};
}

constexpr auto kEncodings = std::to_array<Encoding>({
    {"bytes", 1, 1, 1, nullptr, std::monostate()},
    PlainEncoding<DType::kF32>("f32"),
    PlainEncoding<DType::kF16>("f16"),
    PlainEncoding<DType::kBF16>("bf16"),
    TiledEncoding<Quantization::kInt8>("int8"),
    TiledEncoding<Quantization::kInt4>("int4"),
});

const Encoding& EncodingFor(const decltype(Encoding::kernel)& kernel) {
  return *std::ranges::find(kEncodings, kernel, &Encoding::kernel);
}

}  // namespace

const Encoding& Encoding::Of(DType dtype) { return EncodingFor(dtype); }
const Encoding& Encoding::Of(Quantization quantization) { return EncodingFor(quantization); }
const Encoding& Encoding::Opaque() { return kEncodings.front(); }

}  // namespace ballast
