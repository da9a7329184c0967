#pragma once

#include <cstdint>

namespace ballast {

// Gives this thread a team of `threads` and runs every kind of kernel on it, so that their stacks, code and
// caches are resident before the runtime is measured.
void WarmUp(int threads, bool aten_for_bf16);

}  // namespace ballast
