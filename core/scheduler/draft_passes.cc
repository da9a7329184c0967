#include "core/scheduler/draft_passes.h"

#include <utility>

#include "core/catalog/placed_network.h"
#include "core/scheduler/picker_scratch.h"

namespace ballast {
namespace {

void CopyRecurrentStates(const SequenceState& from, SequenceState& to) {
  for (size_t group = 0; group < from.layout().groups().size(); ++group) {
    if (from.layout().groups()[group].recurrent()) to.Restore(group, *from.table(group)[0]);
  }
}

}  // namespace

DraftPasses::DraftPasses(Backend& backend, MemoryManager& memory, Lease model, int64_t vocabulary)
    : backend_(backend), memory_(memory), model_(std::move(model)), vocabulary_(vocabulary) {
  reading_.more_to_come = true;
}

void DraftPasses::AddGuesser(Guesser guesser) {
  reading_.logit_rows.push_back(static_cast<int32_t>(reading_.ids.size() - 1));
  guessers_.push_back(std::move(guesser));
}

void DraftPasses::Run(Batch& checked) {
  if (reading_.ids.empty()) return;
  try {
    Guess(checked);
  } catch (...) {
    failure_ = CurrentError();
    if (failure_->code() == ErrorCode::kCancelled) throw;
  }
}

int64_t DraftPasses::short_passes() const {
  return !failure_ && std::ssize(reading_.ids) <= kDraftedStepTokens ? passes_ : 0;
}

void DraftPasses::Guess(Batch& checked) {
  model_->weights().BeginDrafting();
  std::vector<Guesser*> guessers;
  guessers.reserve(guessers_.size());
  for (Guesser& guesser : guessers_) guessers.push_back(&guesser);
  for (Batch pass = reading_; !pass.ids.empty();) {
    pass.abandoned = checked.abandoned;
    Batch next;
    {
      const StepResult result = backend_.Run(PlacedNetworkOf(*model_), model_->weights(), pass);
      next = GuessOnce(guessers, passes_++, result.rows, checked);
    }
    std::erase_if(guessers, [&](const Guesser* guesser) { return guesser->count == passes_; });
    pass = std::move(next);
  }
}

Batch DraftPasses::GuessOnce(std::span<Guesser* const> guessers, int64_t index, const Rows& logits,
                             Batch& checked) {
  const PickerScratch scratch(memory_, vocabulary_, 1);
  Batch next{.more_to_come = true};
  for (int64_t row = 0; Guesser* guesser : guessers) {
    const int32_t token = guesser->guess(index, std::span(logits[row++], logits.width), scratch.Of(0));
    checked.ids[guesser->first_row + index] = token;
    if (index + 1 == guesser->count) continue;

    SequenceState& state = guesser->state;
    if (index == 0) CopyRecurrentStates(*guesser->source, state);
    next.logit_rows.push_back(static_cast<int32_t>(next.ids.size()));
    next.positions.push_back(static_cast<int32_t>(state.size()));
    state.Extend(1);
    next.segments.push_back(
        {.first_row = std::ssize(next.ids), .count = 1, .state = &state, .known_tokens = state.size()});
    next.ids.push_back(token);
  }
  return next;
}

}  // namespace ballast
