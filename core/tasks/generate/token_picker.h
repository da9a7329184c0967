#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/tasks/generate/answer_grammar.h"
#include "core/tasks/generate/sampler.h"
#include "core/tasks/generate/sequence.h"

namespace ballast {

// What an answer goes on with at one position.
struct PickedToken {
  std::optional<TokenId> token;     // Nothing if its grammar is complete.
  std::vector<ScoredToken> scores;  // As Generation::AddLogprobs() takes them, if the request asks.
  std::optional<Error> failure;
};

// Turns logits into one answer's tokens, by all the rules of its request. For a step's threads.
class TokenPicker {
 public:
  // The arguments outlive it.
  TokenPicker(const Model& model, const GenerateRequest& request, const GenerationTerms& terms,
              AnswerGrammar& grammar)
      : model_(model), request_(request), terms_(terms), grammar_(grammar) {}

  // Picks the token that follows the sequence, and goes on for as long as its draft has the same. Each pick
  // is just what it would be with no draft. `logits` has a row for each, `first` is as for
  // Tokenizer::Decode(), and `scratch` has PickerFloats().
  std::vector<PickedToken> Pick(Sequence& sequence, bool first, const Rows& logits, std::span<float> scratch);

  // If the pick after `history` depends on few of the logits of the batch's last row, it says which.
  void AddShortlist(std::span<const TokenId> history, Batch& batch) const;

  // What it would pick after `history` if a draft model's logits were right, but for the grammar.
  TokenId Guess(std::span<const TokenId> history, std::span<const float> logits,
                std::span<float> scratch) const;

 private:
  PickedToken PickOne(std::span<const TokenId> history, bool first, std::span<float> logits,
                      std::span<float> scratch);
  // Whether the reply has something of all the logits that follow so many tokens of the answer.
  bool NeedsGivenLogits(int64_t generated) const {
    return request_.logprobs || (request_.want_logits && generated == 0);
  }

  const Model& model_;
  const GenerateRequest& request_;
  const GenerationTerms& terms_;
  AnswerGrammar& grammar_;
};

}  // namespace ballast
