#pragma once

#include <cstdint>

namespace ballast {

// The most that loading LibTorch adds to the runtime, for a program or for tuning, even at the peak of
// loading. A daemon with a GPU loads it at the start, and measures it with the rest of its runtime.
int64_t TorchBytes();

}  // namespace ballast
