#pragma once

#include "core/base/bf16_products.h"

namespace ballast {

struct CpuSetup {
  int threads = 1;
  Bf16Products bf16 = Bf16Products::kWidened;
};

}  // namespace ballast
