#pragma once

#include <cstdint>

#include "core/nn/experts.h"

namespace ballast {

// What Ops::Mix() takes on a GPU for so many tokens, beside its result and any weights that it expands.
struct GpuMixBytes {
  GpuMixBytes(const ExpertsSpec& spec, int64_t tokens);

  int64_t on_gpu = 0;
  int64_t on_host = 0;
};

}  // namespace ballast
