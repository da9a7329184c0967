#pragma once

#include <cstdint>

namespace ballast {

// The most tokens of a prompt in one step. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kStepTokens = 256;

struct StepSize {
  int64_t tokens = 0;
  int64_t jobs = 1;
  int64_t longest = 0;  // Of a generator's sequences, with these tokens.
};

}  // namespace ballast
