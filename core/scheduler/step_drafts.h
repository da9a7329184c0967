#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/scheduler/draft_passes.h"
#include "core/scheduler/lanes.h"

namespace ballast {

// Divides a decoding step's room for guessed tokens among its jobs, while that step is planned. Guesses take
// only memory that nobody has been promised.
class StepDrafts {
 public:
  struct Choice {
    int64_t length = 0;
    double saving = 0;  // For each token of the answer, in steps of one token.
  };

  // For a step of `model` that up to `jobs` will join. The arguments outlive it.
  StepDrafts(Lanes& lanes, StepMemory::Claim& room, Model& model, Batch& batch, int64_t jobs);

  Batch& batch() { return batch_; }
  StepCosts& costs() { return model_.step_costs(); }
  // The most tokens that each job may add.
  int64_t most() const { return kDraftedStepTokens / jobs_ - 1; }
  // The length that gives a job its tokens soonest, if the others choose alike. `chances` are that each guess
  // is right if those before it are, and `cost` is of making one, as StepCosts counts.
  Choice Choose(std::span<const double> chances, double cost) const;

  // How many of `count` guesses there is room for, in the job that has joined last.
  int64_t FindRoom(int64_t count);
  // The passes of that draft model, with room for one more sequence to read `tokens` and reach `length`. Null
  // if there is none, or if they are another model's.
  DraftPasses* FindPasses(const Lease& draft, int64_t tokens, int64_t length);
  // Null if no job has asked for them.
  DraftPasses* passes() { return passes_ ? &*passes_ : nullptr; }

 private:
  Lanes& lanes_;
  StepMemory::Claim& room_;
  Model& model_;
  Batch& batch_;
  const int64_t jobs_;
  std::optional<DraftPasses> passes_;
  int64_t longest_drafter_ = 0;
};

}  // namespace ballast
