#include "core/scheduler/step_memory.h"

#include <algorithm>
#include <optional>

namespace ballast {

StepMemory::Hold::~Hold() {
  for (const auto& [device, bytes] : held_) {
    auto& [needs, commitment] = owner_->devices_[device];
    needs.erase(needs.find(bytes));
    commitment.Shrink(commitment.bytes() - (needs.empty() ? 0 : *needs.rbegin()));
  }
}

StepMemory::StepMemory(MemoryManager& memory, const Backends& backends) : memory_(memory) {
  for (const auto& [device, backend] : backends)
    devices_[device].commitment = memory.Commit(Lifetime::kRequest, 0, device);
}

StepMemory::Hold StepMemory::Keep(const StepRoom& room) {
  Hold hold;
  hold.owner_ = this;
  for (const auto& [device, bytes] : room) {
    Shared& shared = devices_.at(device);
    shared.commitment.Grow(std::max<int64_t>(bytes - shared.commitment.bytes(), 0));
    shared.needs.insert(bytes);
    hold.held_[device] = bytes;
  }
  return hold;
}

bool StepMemory::Cover(const StepRoom& room, Extension& extension) {
  for (const auto& [device, bytes] : room) {
    const int64_t lacking = bytes - devices_.at(device).commitment.bytes() - extension.bytes[device];
    if (lacking <= 0) continue;
    // Spilling a little state costs less than another pass over the weights.
    std::optional<Commitment> more =
        memory_.TryCommit(Lifetime::kReclaimable, lacking, /*displace=*/true, device);
    if (!more) return false;
    extension.commitments.push_back(std::move(*more));
    extension.bytes[device] += lacking;
  }
  return true;
}

}  // namespace ballast
