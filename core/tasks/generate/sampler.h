#pragma once

#include <cstdint>
#include <span>

#include "core/catalog/generation_defaults.h"

namespace ballast {

// Picks the token that follows `history`, whose first `prompt_tokens` are the prompt, applying the penalties,
// temperature, top_k, top_p and min_p in transformers' order. The draw depends only on `seed` and the
// history's length. Changes `logits`.
TokenId PickToken(std::span<float> logits, std::span<const TokenId> history, int64_t prompt_tokens,
                  const Sampling& sampling, uint64_t seed);

// Turns logits into log-probabilities, and returns the ids of the `count` highest.
std::vector<TokenId> ToLogprobs(std::span<float> logits, int64_t count);

}  // namespace ballast
