#pragma once

#include <cstdint>

namespace ballast {

// How the CPU multiplies several tokens by bf16 weights. With kNative, tuning multiplies in bf16.
enum class Bf16Products : uint8_t {
  kWidened,
  kNative,  // For a CPU with bf16 instructions. Of them, the packed kernel uses AMX.
};

}  // namespace ballast
