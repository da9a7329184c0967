#include "core/kernels/average.h"

#include <algorithm>
#include <functional>

namespace ballast {

void AverageRows(const Rows& x, std::span<const uint8_t> counted, float* out) {
  std::fill_n(out, x.width, 0);
  for (int64_t row = 0; row < x.count; ++row) {
    if (counted[row] != 0) std::transform(out, out + x.width, x[row], out, std::plus());
  }
  const auto count = static_cast<float>(x.count - std::ranges::count(counted, 0));
  for (float& value : std::span(out, x.width)) value /= count;
}

}  // namespace ballast
