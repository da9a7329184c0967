#pragma once

#include <cstdint>

#include "core/kernels/activation_function.h"
#include "core/kernels/rows.h"

namespace ballast {

// Normalizes each run of `width` columns: as a layer norm if it is `centred`, else as an RMS norm. `weight`
// and `bias` may be null. `out` may be `x`.
void Normalize(const Rows& x, int64_t width, const float* weight, const float* bias, float epsilon,
               bool centred, const Rows& out);

// x = function(x), times `factor` if that is not null.
void Activate(const Rows& x, ActivationFunction function, const Rows* factor);

// x += addend. An addend with a stride of 0 is one row for all.
void Add(const Rows& x, const Rows& addend);

// Rotates column i of each head with column i + half, where each row of `angles` has `half` cosines and then
// `half` sines. A head's columns past those stay as they are.
void Rotate(const Rows& x, int64_t head_size, const Rows& angles);

}  // namespace ballast
