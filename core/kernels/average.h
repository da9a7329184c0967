#pragma once

#include <cstdint>
#include <span>

#include "core/kernels/rows.h"

namespace ballast {

// Writes the mean of the rows whose entry in `counted` is not 0. There is at least one.
void AverageRows(const Rows& x, std::span<const uint8_t> counted, float* out);

}  // namespace ballast
