#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/base/counter.h"

namespace ballast {

enum class CacheKind : uint8_t { kPrefix, kResult, kState };
inline constexpr std::array<std::string_view, 3> kCacheNames = {"prefix", "result", "state"};

struct CacheStats {
  Counter capacity;  // Prefixes and results share one.
  Counter bytes;
  Counter entries;
  Counter hits;
  Counter misses;
  Counter evictions;
};

}  // namespace ballast
