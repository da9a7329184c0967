#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/chat/reply_rules.h"
#include "core/tasks/request_checks.h"

namespace ballast {

// What a generation commits, at the least, for what its next token may add to the reply.
inline constexpr int64_t kLeastMargin = 8 * kKiB;

// What a generation holds at most.
struct GenerationNeed {
  GenerationNeed(const JobServices& services, const Model& model, const GenerateRequest& request,
                 int64_t prompt_tokens, int64_t max_tokens);

  // Whether it could be met alone, with the disk, by a request that has `held` on the host already.
  bool Fits(const JobServices& services, const Model& model, int64_t held) const;

  StepRoom step;        // It shares this with the others.
  int64_t state_bytes;  // In memory or on disk.
  int64_t own;          // Its tokens, its reply, and the bookkeeping of its state.
};

// A generate request as validated, with the model's defaults applied.
struct GenerationTerms {
  // Throws kInvalidArgument.
  GenerationTerms(const GenerateRequest& request, const Model& model, int64_t prompt_tokens);

  // How many new tokens an answer with no max_tokens is provided for next, once it has `reached` so many. It
  // is no more than that if memory and disk hold no more. `held` is what it has on the host already.
  int64_t NextHorizon(const JobServices& services, const Model& model, const GenerateRequest& request,
                      int64_t held, int64_t reached) const;
  // What that many new tokens need. Throws kResourceExhausted, with the budget that would do, unless it fits.
  GenerationNeed RequireFit(const JobServices& services, const Model& model, const GenerateRequest& request,
                            int64_t held, int64_t new_tokens) const;

  // Why the answer ends with that token, if it does.
  std::optional<FinishReason> EndAt(const GenerateRequest& request, TokenId token) const;

  // What the answer depends on, or nothing if it is left to chance.
  std::optional<Digest> ResultKey(const Digest& root, const GenerateRequest& request,
                                  std::span<const TokenId> prompt) const;

  int64_t prompt_tokens;
  Sampling sampling;
  uint64_t seed = 0;
  int64_t max_tokens = 0;
  int64_t provided_tokens = 0;  // The new tokens that memory has been set aside for.
  FinishReason at_max_tokens = FinishReason::kLength;
  std::vector<std::string> stops;
  std::optional<Digest> grammar;    // Of the GrammarSource that the answer follows.
  std::vector<TokenId> end_tokens;  // As FindEndTokens() gives them.
  ReplyRules reply;                 // For a chat.
};

// What covers the pieces of a stream that its caller keeps. It is a part of GenerationNeed::own.
int64_t UnsentPiecesBytes(const GenerateRequest& request);

// Adds the request's biases to the logits, and rules out the tokens that it does not allow.
void ApplyTokenRules(const GenerateRequest& request, std::span<float> logits);

}  // namespace ballast
