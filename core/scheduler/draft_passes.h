#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/catalog/registry.h"
#include "core/nn/backend.h"

namespace ballast {

// What a draft model does at the start of another model's step. In one pass it reads the tokens that its
// sequences have gained, and then it makes a pass for each further token that it guesses. Those passes
// advance copies of the states, so a draft model's own state only ever has tokens that are certain.
class DraftPasses {
 public:
  // One sequence's guesses.
  struct Guesser {
    // Takes the guess's index, the draft model's logits, and PickerFloats() of the other's vocabulary.
    std::function<int32_t(int64_t, std::span<const float>, std::span<float>)> guess;
    int64_t first_row = 0;  // Where they go in the other model's batch.
    int64_t count = 0;
    const SequenceState* source = nullptr;
    // A copy of that, with blocks for all the guesses but the last. For several guesses, its recurrent blocks
    // are its own and still empty.
    SequenceState state;
  };

  // `vocabulary` is the other model's.
  DraftPasses(Backend& backend, MemoryManager& memory, Lease model, int64_t vocabulary);

  const Model& model() const { return *model_; }
  // The first pass. Sequences add their own segments.
  Batch& reading() { return reading_; }
  // For the sequence that has just joined that pass, with all its tokens.
  void AddGuesser(Guesser guesser);

  // On the CPU's worker. Writes the guesses into `checked`. If the draft model fails, that batch keeps the
  // tokens that it had, which are as safe to check as any.
  void Run(Batch& checked);
  const std::optional<Error>& failure() const { return failure_; }
  // How many passes it has made, if they were all as short as decoding's; otherwise 0.
  int64_t short_passes() const;

 private:
  void Guess(Batch& checked);
  // Makes each one's guess of that index from its row of `logits`, and returns the pass that follows.
  Batch GuessOnce(std::span<Guesser* const> guessers, int64_t index, const Rows& logits, Batch& checked);

  Backend& backend_;
  MemoryManager& memory_;
  const Lease model_;
  const int64_t vocabulary_;
  Batch reading_;
  std::vector<Guesser> guessers_;
  int64_t passes_ = 0;
  std::optional<Error> failure_;
};

}  // namespace ballast
