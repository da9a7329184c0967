#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/kernels/unaligned.h"

namespace ballast {

// The eight factors and eight minima that Q4_K and Q5_K pack into 12 bytes. The first four bytes have factors
// 0 to 3, and the next four those minima. The rest have their low bits in the last four bytes, and their two
// high bits above those of the first.
struct SixBitFields {
  explicit SixBitFields(const std::byte* packed) {
    const auto first = ReadUnaligned<uint32_t>(packed);
    const auto second = ReadUnaligned<uint32_t>(packed + 4);
    const auto rest = ReadUnaligned<uint32_t>(packed + 8);
    factors = Join(first, rest);
    minima = Join(second, rest >> 4);
  }

  static std::array<uint8_t, 8> Join(uint32_t own, uint32_t rest) {
    const uint64_t later = (rest & 0x0F0F0F0F) | (own >> 2 & 0x30303030);
    return std::bit_cast<std::array<uint8_t, 8>>((own & 0x3F3F3F3F) | later << 32);
  }

  std::array<uint8_t, 8> factors;
  std::array<uint8_t, 8> minima;
};

}  // namespace ballast
