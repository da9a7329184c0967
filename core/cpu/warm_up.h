#pragma once

#include <cstdint>

#include "core/base/bf16_products.h"

namespace ballast {

// Gives this thread a team of `threads` and runs every kind of kernel on it, so that their stacks, code and
// caches are resident before the runtime is measured.
void WarmUp(int threads, Bf16Products bf16);

}  // namespace ballast
