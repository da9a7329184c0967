#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/engine/jobs.h"

namespace ballast {

// A generate request as validated, with the model's defaults applied.
struct GenerationTerms {
  // Throws kInvalidArgument.
  GenerationTerms(const GenerateRequest& request, const Model& model, int64_t prompt_tokens);

  // Refuses a request that can never fit, and shortens one that named no length. `held` is what it has on the
  // host already.
  void FitToBudget(const JobServices& services, const Model& model, const GenerateRequest& request,
                   int64_t held);
  // What the answer depends on, or nothing if it is left to chance.
  std::optional<Digest> ResultKey(const Digest& root, const GenerateRequest& request,
                                  std::span<const TokenId> prompt) const;

  int64_t prompt_tokens;
  Sampling sampling;
  uint64_t seed = 0;
  int64_t max_tokens = 0;
  FinishReason at_max_tokens = FinishReason::kLength;
  std::vector<std::string> stops;
  bool in_reasoning = false;
};

// What a generation holds at most.
struct GenerationNeed {
  GenerationNeed(const JobServices& services, const Model& model, const GenerateRequest& request,
                 int64_t prompt_tokens, int64_t max_tokens);

  StepRoom step;   // It shares this with the others.
  int64_t blocks;  // Of state, in memory or on disk.
  int64_t own;     // Its tokens, its reply, and the bookkeeping of its state.
};

// `history` and then the request's own tokens. Returns whether they leave a chat's reasoning open. Throws
// kInvalidArgument.
bool AppendPrompt(const GenerateRequest& request, const Model& model, TokenIds& history);

}  // namespace ballast
