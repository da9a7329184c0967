#pragma once

#include <cstdint>

namespace ballast {

// What loading LibTorch adds to the runtime, for a program or for tuning. A daemon with a GPU loads it at the
// start, and measures it with the rest of its runtime.
int64_t TorchBytes();

}  // namespace ballast
