#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/nn/batch.h"
#include "core/tasks/generate/sampler.h"
#include "core/tasks/requests.h"

namespace ballast {

// The most tokens of a prompt that one step scores. Each takes a row of logits, so a large vocabulary has
// fewer. It depends on nothing else, so that the budget changes no bit.
int64_t ScoredStepTokens(const Model& model);

// Finds how likely each token of a prompt is, a step at a time. Every token must be run for its logits, so
// none may come from the prefix cache. Tokens that are run again, because their state was lost, keep the
// scores that they have.
class PromptScores {
 public:
  // What it foresees for a prompt of that length. Tokens with long texts take more.
  static int64_t Bytes(const GenerateRequest& request, int64_t prompt_tokens);

  // The arguments outlive it, but for `prompt`. It takes Bytes() out of `charge`.
  PromptScores(const Model& model, const GenerateRequest& request, std::span<const TokenId> prompt,
               Reservation& charge);

  // Asks for the logits of the batch's last segment, but for those of the prompt's last token.
  void Join(Batch& batch);
  // Reads that step's logits. It is for the worker, and throws if they are not numbers.
  void Score(std::span<const TokenId> prompt, const Rows& logits);
  // Keeps what Score() has found, once the step is known to be sound.
  void Keep();
  // Call it once, after the prompt's last step.
  std::shared_ptr<const PromptLogprobs> Finish();

 private:
  // `position` is a token of the prompt, followed by the likeliest in its place.
  void Add(std::span<const ScoredToken> position);
  TokenLogprob WithText(const ScoredToken& token);
  // Moves past a token of the prompt, in the text that is echoed.
  void PassText(const TokenLogprob& token);

  const Tokenizer* tokenizer_;
  const GenerateRequest& request_;
  const int64_t prompt_tokens_;
  const int64_t likeliest_;
  std::shared_ptr<PromptLogprobs> result_;
  int64_t spare_bytes_;  // Those of the charge that tokens' texts may still take.
  bool nothing_decoded_ = true;
  std::string_view unread_;  // The rest of a prompt that was given as text.
  int64_t characters_ = 0;

  // These are of the step.
  int64_t first_row_ = 0;  // Among its logits.
  int64_t rows_ = 0;
  std::vector<ScoredToken> found_;
};

}  // namespace ballast
