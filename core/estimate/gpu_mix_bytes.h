#pragma once

#include <cstdint>

#include "core/nn/experts.h"

namespace ballast {

// The most that one launch of products has in its table of pieces.
inline constexpr int64_t kPieceTableBytes = 192 << 10;

// What Ops::Mix() takes on a GPU for so many tokens, beside its result and any weights that it expands.
struct GpuMixBytes {
  GpuMixBytes(const ExpertsSpec& spec, int64_t tokens);

  int64_t on_gpu = 0;
  int64_t on_host = 0;
};

}  // namespace ballast
