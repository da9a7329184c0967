#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace ballast {

// The arithmetic of the gated delta rule in ATen, all in f32. A state is [head, key_size, value_size], and
// the result is [token, head, value_size].

// A step's inputs, each [token, head, its size].
struct DeltaTokens {
  at::Tensor queries;  // Normalized and scaled.
  at::Tensor keys;     // Normalized.
  at::Tensor values;
  at::Tensor strengths;
  at::Tensor log_decays;
};

// Advances the state by the token in that row, and writes its row of `out`. Returns the count of tokens, 1.
int64_t AdvanceToken(const DeltaTokens& tokens, int64_t row, const at::Tensor& state, const at::Tensor& out);

// Consecutive tokens of one sequence, in the chunked form of the rule. All that does not depend on the state
// is prepared for every chunk at once, which leaves four products for each chunk to do in order.
class DeltaSpan {
 public:
  // `count` tokens from `row`, the first of which has that position in its sequence.
  DeltaSpan(const DeltaTokens& tokens, int64_t row, int64_t count, int64_t position);

  // Advances the state by the next chunk, and writes its rows of `out`. Returns the count of its tokens.
  int64_t AdvanceChunk(const at::Tensor& state, const at::Tensor& out);

 private:
  int64_t row_;  // The next token's.
  const int64_t end_;
  int64_t padding_;  // Before the first token of the next chunk.
  int64_t chunk_ = 0;

  // Each is [chunk, head, token of the chunk, column].
  at::Tensor changes_;  // What each token would write if the chunk began with an empty state.
  at::Tensor recall_;   // Times the state, this is how much less it writes.
  at::Tensor queries_;  // Decayed from the chunk's start.
  at::Tensor keys_;     // Decayed to the chunk's end.
  at::Tensor scores_;   // How much each token reads of what each earlier one in the chunk writes.
  at::Tensor decays_;   // Over the whole chunk, so it has one row.
};

}  // namespace ballast
