#pragma once

#include <cstdint>

#include "core/base/bf16_products.h"

namespace ballast {

// Fewer tokens than this do not repay the overhead of multiplying with ATen.
inline constexpr int64_t kLeastAtenTokens = 32;

struct CpuSetup {
  int threads = 1;
  Bf16Products bf16 = Bf16Products::kWidened;
};

}  // namespace ballast
