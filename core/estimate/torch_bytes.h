#pragma once

#include <cstdint>

namespace ballast {

// What loading LibTorch adds to the runtime's charge, for a program or for tuning. It covers the peak of
// loading. A daemon with a GPU loads it at the start, and measures it with the rest of its runtime.
int64_t TorchBytes();

}  // namespace ballast
