#pragma once

#include <cstdint>

namespace ballast {

// How the CPU multiplies several tokens by bf16 weights. All but the first round the activations to bf16.
enum class Bf16Products : uint8_t {
  kWidened,
  kPaired,  // Ballast's kernels, with AMX or AVX-512's bf16 instructions.
  kAten,
};

}  // namespace ballast
