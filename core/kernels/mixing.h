#pragma once

#include <cstdint>
#include <span>

#include "core/kernels/rows.h"

namespace ballast {

// gpt-oss's SwiGLU. Each pair of columns of `x` is a gate and its factor, and gives one column of its first
// half.
void ActivateClamped(const Rows& x, float limit);

// Adds each row of `x`, in order and times its weight, to the row of `sum` that `targets` says. Returns a row
// that has a value which is not finite, or -1.
int64_t AddWeighted(const Rows& x, std::span<const int32_t> targets, std::span<const float> weights,
                    const Rows& sum);

}  // namespace ballast
