#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <span>

#include "core/kernels/block_types.h"

namespace ballast {

// Fills `bytes` with random blocks, of those whose largest value is from 1/64 to 4.
inline void FillWithBlocks(BlockType type, std::span<std::byte> bytes) {
  const BlockTypeShape& shape = ShapeOf(type);
  std::minstd_rand random(bytes.size());
  std::array<float, 256> values{};
  const auto is_modest = [&](const std::byte* block) {
    DecodeBlocks(type, block, shape.width, values.data());
    return std::ranges::all_of(values, [](float value) { return std::abs(value) < 4; }) &&
           std::ranges::any_of(values, [](float value) { return std::abs(value) > 1.0F / 64; });
  };
  for (size_t at = 0; at < bytes.size(); at += shape.bytes) {
    do {
      std::generate_n(&bytes[at], shape.bytes, [&] { return static_cast<std::byte>(random() >> 8); });
    } while (!is_modest(&bytes[at]));
  }
}

}  // namespace ballast
