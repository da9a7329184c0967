#include "core/scheduler/step_drafts.h"

#include <algorithm>

namespace ballast {

StepDrafts::StepDrafts(Lanes& lanes, StepMemory::Claim& room, Model& model, Batch& batch, int64_t jobs)
    : lanes_(lanes), room_(room), model_(model), batch_(batch), jobs_(jobs) {}

StepDrafts::Choice StepDrafts::Choose(std::span<const double> chances, double cost) const {
  // Both the chances and the costs are estimates, so a smaller gain is not worth the risk.
  constexpr double kLeastSaving = 0.05;
  const StepCosts& costs = model_.step_costs();
  const double plain = costs.OfStep(jobs_);
  Choice best;
  double all_right = 1;
  double tokens = 1;
  for (int64_t length = 1; length <= std::ssize(chances); ++length) {
    all_right *= chances[length - 1];
    tokens += all_right;
    const double step = costs.OfStep(jobs_ * (1 + length)) + static_cast<double>(length) * cost;
    const double saving = plain - step / tokens;
    if (saving > std::max(best.saving, kLeastSaving * plain)) best = {length, saving};
  }
  return best;
}

int64_t StepDrafts::FindRoom(int64_t count) {
  const StepShape now = batch_.shape();
  for (; count > 0; count /= 2) {
    const StepSize size{.tokens = now.tokens + count,
                        .jobs = std::ssize(batch_.segments),
                        .longest = now.longest + count,
                        .scored = now.scored,
                        .drafted = now.drafted + count};
    if (room_.Cover(lanes_.RoomFor(model_, size), /*displace=*/false)) break;
  }
  return count;
}

// They end before the step's own pass begins, so both use the same room.
DraftPasses* StepDrafts::FindPasses(const Lease& draft, int64_t tokens, int64_t length) {
  const int64_t vocabulary = model_.network().vocabulary;
  if (!passes_) passes_.emplace(lanes_.BackendOf(*draft), lanes_.memory(), draft, vocabulary);
  if (&passes_->model() != draft.get()) return nullptr;
  const Batch& reading = passes_->reading();
  longest_drafter_ = std::max(longest_drafter_, length);
  StepRoom room = lanes_.RoomFor(
      *draft, {std::ssize(reading.ids) + tokens, std::ssize(reading.segments) + 1, longest_drafter_});
  room[kHost] += SamplerBytes(vocabulary, 1);
  return room_.Cover(room, /*displace=*/false) ? &*passes_ : nullptr;
}

}  // namespace ballast
