#include "core/scheduler/slots.h"

#include <algorithm>
#include <iterator>

namespace ballast {

Slots::Slots(const std::list<ScheduledJob>& waiting, const std::list<ScheduledJob>& running) {
  for (const ScheduledJob& task : waiting) {
    if (task.in_line()) HeldBy(task.party());
  }
  for (const ScheduledJob& task : running) Take(task);
}

Slots::Held& Slots::HeldBy(const Party& party) {
  return keys_[std::string(party.key)][std::string(party.model)];
}

bool Slots::HasOneFor(const ScheduledJob& task, bool passing) const {
  if (taken_ < kCommon) return true;
  const Party party = task.party();
  const auto& models = keys_.at(std::string(party.key));
  const Held& held = models.at(std::string(party.model));
  const int64_t share = std::max<int64_t>(kCommon / std::ssize(keys_) / std::ssize(models), 1);
  return held.in_turn + (passing ? held.by_passing : 0) < share;
}

void Slots::Take(const ScheduledJob& task) {
  if (task.job->lane() == nullptr) return;  // It takes no steps.
  Held& held = HeldBy(task.party());
  ++(task.passed ? held.by_passing : held.in_turn);
  ++taken_;
}

}  // namespace ballast
