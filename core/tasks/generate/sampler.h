#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/catalog/generation_defaults.h"
#include "core/kernels/sampling.h"
#include "core/nn/batch.h"

namespace ballast {

// Picks the token that follows `history`, whose first `prompt_tokens` are the prompt, applying the penalties,
// temperature, top_k, top_p and min_p in transformers' order. The draw depends only on `seed` and the
// history's length. Changes `logits`, and `scratch`, which has kRankingSlack more floats than they are.
TokenId PickToken(std::span<float> logits, std::span<const TokenId> history, int64_t prompt_tokens,
                  const Sampling& sampling, uint64_t seed, std::span<float> scratch);

// The logits that PickToken() depends on, but for the row. Nothing if that is all of them, or too many.
std::optional<Shortlist> ShortlistFor(int64_t vocabulary, std::span<const TokenId> history,
                                      int64_t prompt_tokens, const Sampling& sampling);

struct ScoredToken {
  TokenId id = 0;
  float logprob = 0;
};

struct Logprobs {
  // Adds the score of the `chosen` token, and then those of the likeliest.
  void AddScores(std::span<const float> logits, TokenId chosen, std::vector<ScoredToken>& scores) const;

  float shift = 0;  // A token's log-probability is its logit less this.
  std::vector<TokenId> likeliest;
};

// With up to `count` of the likeliest, in order.
Logprobs FindLogprobs(std::span<const float> logits, int64_t count);

}  // namespace ballast
