#pragma once

#include <cstdint>

namespace ballast {

// The most tokens of a prompt in one step. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kStepTokens = 256;
// A mixture on the CPU may run several such pieces of one prompt in a step, and read each expert once for
// them all. Each piece is computed as it would be alone.
inline constexpr int64_t kLongestStepTokens = 8 * kStepTokens;

// The working memory of picking a token, which follows a step: for each word a weight, an id, a mark and a
// log-probability.
constexpr int64_t SamplerBytes(int64_t vocabulary) { return 13 * vocabulary; }

struct StepSize {
  int64_t tokens = 0;
  int64_t jobs = 1;
  int64_t longest = 0;  // Of a generator's sequences, with these tokens.
};

// All that a step's memory depends on, beside its network.
struct StepShape {
  int64_t tokens = 0;
  int64_t logit_rows = 0;
  int64_t longest = 0;        // Of a generator's sequences, with these tokens.
  int64_t staging_bytes = 0;  // 0 if no state is spilled.
};

}  // namespace ballast
