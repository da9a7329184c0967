#pragma once

#include <cstdint>
#include <span>

#include "core/plan/generation_defaults.h"

namespace ballast {

// Picks the token that follows `history`, applying the penalty, temperature, top_k, top_p and min_p in
// transformers' order. The draw depends only on `seed` and the history's length. Changes `logits`.
TokenId PickToken(std::span<float> logits, std::span<const TokenId> history, const Sampling& sampling,
                  uint64_t seed);

}  // namespace ballast
