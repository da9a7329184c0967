#pragma once

#include <cstdint>

namespace ballast {

// What one step of the optimizer came to.
struct TuningStep {
  double loss = 0;
  double gradient_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  double seconds = 0;
  int64_t micro_batch = 0;
};

}  // namespace ballast
