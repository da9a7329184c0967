#pragma once

#include <cstdint>
#include <span>

#include "core/kernels/rows.h"

namespace ballast {

// gpt-oss's SwiGLU, into the first half of `x`. Its columns are the gates and then their factors, or if they
// are `interleaved` each gate with its factor.
void ActivateClamped(const Rows& x, float limit, bool interleaved);

// Adds each row of `x`, in order and times its weight, to the row of `sum` that `targets` says. Returns a row
// that has a value which is not finite, or -1.
int64_t AddWeighted(const Rows& x, std::span<const int32_t> targets, std::span<const float> weights,
                    const Rows& sum);

}  // namespace ballast
