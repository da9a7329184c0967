#pragma once

#include <cstdint>

namespace ballast {

// An adapter is applied this much at a time: of its weights, and of tokens times its rank.
inline constexpr int64_t kAdapterSliceBytes = 256 << 10;
inline constexpr int64_t kAdapterFloats = 32 << 10;
// What adapters add to a step on its device.
inline constexpr int64_t kAdapterStepBytes = 3 * kAdapterSliceBytes + 12 * kAdapterFloats;

}  // namespace ballast
