#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

namespace ballast {

constexpr int64_t CeilDiv(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// Larger than any real size, and small enough that a thousand of them add up without overflow.
inline constexpr int64_t kSaturated = std::numeric_limits<int64_t>::max() / 1024;

// The product of two non-negative sizes from a file or a request, or kSaturated if it is more.
constexpr int64_t SaturatingMul(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > kSaturated ? kSaturated : product;
}

// Of up to four bytes.
constexpr uint32_t ReadBigEndian(std::string_view bytes) {
  uint32_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

}  // namespace ballast
