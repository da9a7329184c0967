#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/base/arithmetic.h"

namespace ballast {

// On a GPU, the tokens that a decoded one sees are cut into spans, which are folded apart and then joined.
// They depend on the count of those tokens alone, so neither the budget nor the batch changes a bit.
inline constexpr int64_t kLeastGpuSpan = 128;
inline constexpr int64_t kMostGpuSpans = 32;

constexpr int64_t GpuSpanTokens(int64_t seen) { return RoundUp(CeilDiv(seen, kMostGpuSpans), kLeastGpuSpan); }

// Enough spans for any token that sees up to so many. It seldom changes as a sequence grows, and so neither
// does a launch.
constexpr int64_t GpuSpansFor(int64_t seen) {
  const auto spans = static_cast<uint64_t>(CeilDiv(seen, kLeastGpuSpan));
  return std::min(static_cast<int64_t>(std::bit_ceil(spans)), kMostGpuSpans);
}

// What one head leaves of one span: the sum of its weighted values, its highest score and its total weight.
constexpr int64_t GpuSpanFloats(int64_t head_size) { return head_size + 2; }

}  // namespace ballast
