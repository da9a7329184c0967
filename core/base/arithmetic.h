#pragma once

#include <cstdint>
#include <limits>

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

}  // namespace ballast
