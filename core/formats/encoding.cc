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

template <BlockType kType>
constexpr Encoding BlockEncoding() {
  const auto decode = [](const std::byte* row, int64_t width, float* panel) {
    DecodeBlocks(kType, row, width, panel);
  };
  return {ShapeOf(kType).name, 1, ShapeOf(kType).width, ShapeOf(kType).bytes, decode, kType};
}

constexpr Encoding PlanarEncoding(std::string_view name, Packing packing, int64_t lines_in_row,
                                  int64_t block_width) {
  const int64_t block_bytes = lines_in_row * block_width * BitsOf(packing) / 8;
  return {name, lines_in_row, block_width, block_bytes, nullptr, packing, IsInputMajor(packing)};
}

constexpr auto kEncodings = std::to_array<Encoding>({
    {"bytes", 1, 1, 1, nullptr, std::monostate()},
    PlainEncoding<DType::kF32>("f32"),
    PlainEncoding<DType::kF16>("f16"),
    PlainEncoding<DType::kBF16>("bf16"),
    TiledEncoding<Quantization::kInt8>("int8"),
    TiledEncoding<Quantization::kInt4>("int4"),
    BlockEncoding<BlockType::kQ80>(),
    BlockEncoding<BlockType::kQ40>(),
    BlockEncoding<BlockType::kQ41>(),
    BlockEncoding<BlockType::kQ50>(),
    BlockEncoding<BlockType::kQ51>(),
    BlockEncoding<BlockType::kQ2K>(),
    BlockEncoding<BlockType::kQ3K>(),
    BlockEncoding<BlockType::kQ4K>(),
    BlockEncoding<BlockType::kQ5K>(),
    BlockEncoding<BlockType::kQ6K>(),
    BlockEncoding<BlockType::kIq4Nl>(),
    BlockEncoding<BlockType::kIq4Xs>(),
    BlockEncoding<BlockType::kMxfp4>(),
    PlanarEncoding("gptq-int4", Packing::kGptq4, 8, 1),
    PlanarEncoding("gptq-int8", Packing::kGptq8, 4, 1),
    PlanarEncoding("awq-int4", Packing::kAwq4, 1, 8),
    PlanarEncoding("ct-int4", Packing::kPacked4, 1, 8),
    PlanarEncoding("ct-int8", Packing::kPacked8, 1, 4),
    PlanarEncoding("ct-int8", Packing::kInt8, 1, 1),
    PlanarEncoding("fp8", Packing::kFp8, 1, 1),
    PlanarEncoding("mxfp4", Packing::kFp4, 1, 32),
});

const Encoding& EncodingFor(const decltype(Encoding::kernel)& kernel) {
  return *std::ranges::find(kEncodings, kernel, &Encoding::kernel);
}

}  // namespace

const Encoding& Encoding::Of(DType dtype) { return EncodingFor(dtype); }
const Encoding& Encoding::Of(Quantization quantization) { return EncodingFor(quantization); }
const Encoding& Encoding::Of(BlockType type) { return EncodingFor(type); }
const Encoding& Encoding::Of(Packing packing) { return EncodingFor(packing); }
const Encoding& Encoding::Opaque() { return kEncodings.front(); }

}  // namespace ballast
