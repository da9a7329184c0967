#include "core/scheduler/step_memory.h"

#include <algorithm>
#include <optional>

namespace ballast {

void StepMemory::Shared::ShrinkToFit() {
  const int64_t spare = commitment.bytes() - std::max(needs.empty() ? 0 : *needs.rbegin(), claimed);
  if (spare > 0) commitment.Shrink(spare);
}

StepMemory::Hold::~Hold() {
  for (const auto& [device, bytes] : held_) {
    Shared& shared = owner_->devices_[device];
    shared.needs.erase(shared.needs.find(bytes));
    shared.ShrinkToFit();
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

bool StepMemory::Claim::Cover(const StepRoom& room, bool displace) {
  for (const auto& [device, bytes] : room) {
    const int64_t lacking = bytes - covered_[device];
    if (lacking <= 0) continue;
    Shared& shared = owner_.devices_.at(device);
    const int64_t taken = std::min(lacking, shared.commitment.bytes() - shared.claimed);
    // Spilling a little state costs less than another pass over the weights.
    std::optional<Commitment> more =
        owner_.memory_.TryCommit(Lifetime::kReclaimable, lacking - taken, displace, device);
    if (!more) return false;
    beyond_.push_back(std::move(*more));
    shared.claimed += taken;
    shared_[device] += taken;
    covered_[device] = bytes;
  }
  return true;
}

void StepMemory::Claim::Clear() {
  beyond_.clear();
  covered_.clear();
  for (const auto& [device, bytes] : std::exchange(shared_, {})) {
    Shared& shared = owner_.devices_.at(device);
    shared.claimed -= bytes;
    shared.ShrinkToFit();
  }
}

}  // namespace ballast
