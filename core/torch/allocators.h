#pragma once

#include <cstdint>

namespace ballast {

// Gives the free memory of the host's allocators, malloc's and MKL's, back to the kernel. Returns how much
// that was. Call it between steps.
int64_t TrimHostAllocators();

}  // namespace ballast
