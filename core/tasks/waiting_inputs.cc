#include "core/tasks/waiting_inputs.h"

#include <utility>

namespace ballast {

InputBasis WaitingInputs::Place::BasisOf(const Model& model) const {
  return {model.identity().weights, model.context(), model.truncates(), all_.memory_.Snapshot().budget.bytes};
}

void WaitingInputs::Place::Deposit(int64_t bytes) {
  if (bytes == 0) return;
  position_ = all_.places_.insert(all_.places_.end(), this);
  bytes_ = bytes;
  all_.bytes_ += bytes;
}

void WaitingInputs::Place::Withdraw() {
  // A job that a stopping scheduler turns away is destroyed on its caller's thread, and must touch nothing
  // shared.
  if (bytes_ == 0) return;
  all_.places_.erase(position_);
  all_.bytes_ -= std::exchange(bytes_, 0);
}

WaitingInputs::WaitingInputs(MemoryManager& memory) : memory_(memory) {
  memory_.AddReclaimer(*this, MemoryManager::Holding::kCommitted);
}

WaitingInputs::~WaitingInputs() { memory_.RemoveReclaimer(*this); }

bool WaitingInputs::Reclaim(int64_t /*bytes*/, DeviceId /*device*/) {
  if (places_.empty()) return false;
  Place& last = *places_.back();
  last.Withdraw();
  last.Drop();
  return true;
}

}  // namespace ballast
