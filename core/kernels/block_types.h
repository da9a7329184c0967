#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ballast {

// GGUF's quantized types. Each stores a line of a matrix as whole blocks, which carry their own scales.
// block_decoding.cc gives their layouts.
enum class BlockType : uint8_t {
  kQ80,
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  kMxfp4,
};

struct BlockTypeShape {
  BlockType type;
  std::string_view name;
  int64_t width;  // In values.
  int64_t bytes;
};

inline constexpr auto kBlockShapes = std::to_array<BlockTypeShape>({
    {BlockType::kQ80, "Q8_0", 32, 34},
    {BlockType::kQ40, "Q4_0", 32, 18},
    {BlockType::kQ41, "Q4_1", 32, 20},
    {BlockType::kQ50, "Q5_0", 32, 22},
    {BlockType::kQ51, "Q5_1", 32, 24},
    {BlockType::kQ2K, "Q2_K", 256, 84},
    {BlockType::kQ3K, "Q3_K", 256, 110},
    {BlockType::kQ4K, "Q4_K", 256, 144},
    {BlockType::kQ5K, "Q5_K", 256, 176},
    {BlockType::kQ6K, "Q6_K", 256, 210},
    {BlockType::kIq4Nl, "IQ4_NL", 32, 18},
    {BlockType::kIq4Xs, "IQ4_XS", 256, 136},
    {BlockType::kMxfp4, "MXFP4", 32, 17},
});

constexpr const BlockTypeShape& ShapeOf(BlockType type) { return kBlockShapes[static_cast<size_t>(type)]; }

// What the 4-bit codes of IQ4_NL and IQ4_XS stand for.
inline constexpr std::array<int8_t, 16> kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};
// Twice what those of MXFP4 stand for.
inline constexpr std::array<int8_t, 16> kMxfp4Levels = {0, 1,  2,  3,  4,  6,  8,  12,
                                                        0, -1, -2, -3, -4, -6, -8, -12};

// Decodes whole blocks, at any alignment, which have `count` values. The values may overlap the blocks if
// both end at the same place.
void DecodeBlocks(BlockType type, const std::byte* blocks, int64_t count, float* values);

}  // namespace ballast
