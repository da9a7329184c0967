#pragma once

#include <algorithm>
#include <cstdint>

namespace ballast {

// The most tokens of a prompt in one step. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kStepTokens = 256;
// A mixture on the CPU may run several such pieces of one prompt in a step, and read each expert once for
// them all. Each piece is computed as it would be alone.
inline constexpr int64_t kLongestStepTokens = 8 * kStepTokens;
// So may any generator on a GPU, which then uploads or expands each weight once for them all. It has fewer,
// since no other step can pass there.
inline constexpr int64_t kLongestGpuStepTokens = 4 * kStepTokens;

// The most tokens in a step that has drafts. Up to here, the CPU's products are those of decoding.
inline constexpr int64_t kDraftedStepTokens = 15;

// Picking tokens ends a step, on up to this many threads. Each has scratch for a copy of the logits and for
// ranking them, and a mark for each word.
inline constexpr int64_t kMostPickers = 8;
constexpr int64_t PickerFloats(int64_t vocabulary) { return 2 * vocabulary + 16; }
constexpr int64_t SamplerBytes(int64_t vocabulary, int64_t jobs) {
  return std::min(jobs, kMostPickers) * (4 * PickerFloats(vocabulary) + vocabulary);
}

struct StepSize {
  int64_t tokens = 0;
  int64_t jobs = 1;
  int64_t longest = 0;  // Of a generator's sequences, with these tokens.
  int64_t scored = 0;   // Rows of logits beyond the one for each job, to score prompts with.
  int64_t drafted = 0;  // Those of the tokens that are guesses. Each has a row of logits too.
};

// All that a step's memory depends on, beside its network.
struct StepShape {
  // The most tokens that may each be decoded.
  int64_t decodes() const { return logit_rows - scored; }

  int64_t tokens = 0;
  int64_t logit_rows = 0;
  int64_t longest = 0;        // Of a generator's sequences, with these tokens.
  int64_t staging_bytes = 0;  // 0 if no state is spilled.
  int64_t scored = 0;         // Those of the logit rows that score prompts.
  int64_t drafted = 0;        // As in StepSize.
  int64_t sequences = 1;
};

}  // namespace ballast
