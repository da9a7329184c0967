#pragma once

#include <cstdint>

namespace ballast {

// What is left for any request once models have taken what never leaves.
inline constexpr int64_t kLeastWorkingBytes = 16 << 20;
// Weights come back far more cheaply than state is recomputed, so the caches never give way to them. This
// cap, on each, is what leaves them room.
inline constexpr int64_t kRoomPerCacheByte = 4;

}  // namespace ballast
