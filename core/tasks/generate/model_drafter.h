#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/scheduler/step_drafts.h"
#include "core/tasks/generate/hit_chance.h"
#include "core/tasks/generate/token_picker.h"
#include "core/tasks/job_services.h"

namespace ballast {

// Throws kFailedPrecondition unless `draft` can guess for `model`.
void CheckDraftModel(const Model& model, const Model& draft);

// Has a smaller model guess one answer's tokens. That model follows the answer in a sequence of its own,
// which catches up only while guessing pays, and which anybody may take the memory of.
class ModelDrafter {
 public:
  // `owner` is whose its entries in the prefix cache are.
  ModelDrafter(const JobServices& services, const Model& model, Lease draft, std::string_view owner);
  ModelDrafter(const ModelDrafter&) = delete;
  ModelDrafter& operator=(const ModelDrafter&) = delete;
  ~ModelDrafter();

  // Adds up to `most` guesses to the step that `answer` has just joined. About `expected` tokens are yet to
  // come.
  void Join(Sequence& answer, const TokenPicker& picker, StepDrafts& drafts, int64_t most, int64_t expected);
  // Ends that step. False if the draft model has failed in it, and is of no more use.
  bool EndStep(int64_t drafted, int64_t accepted);

 private:
  // Gives its sequence the tokens that it lacks. False if there is no memory for that.
  bool Follow(std::span<const TokenId> tokens);
  // What its passes advance for `count` guesses, or nothing if there is no room.
  std::optional<SequenceState> CopyState(int64_t count);

  JobServices services_;
  const Lease draft_;
  const Digest root_;
  const double guessed_cost_;  // Of a pass, until that has been measured.
  HitChance chance_{0.65};
  Reservation charge_;
  std::optional<Sequence> sequence_;
  const DraftPasses* passes_ = nullptr;  // While it is in them.
};

}  // namespace ballast
