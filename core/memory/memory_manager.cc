#include "core/memory/memory_manager.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Requests and metadata live on the heap, which keeps what is freed. No more than this much of them is
// released without a trim; the runtime's headroom covers it.
constexpr int64_t kMostHeapSlack = 2 * kMiB;

}  // namespace

MemoryManager::MemoryManager(std::vector<DeviceBudget> budgets) {
  for (DeviceBudget& budget : budgets) devices_.push_back({.budget = std::move(budget)});
}

void MemoryManager::SetBudget(int64_t bytes, DeviceId device) {
  const std::scoped_lock lock(mutex_);
  devices_[device].budget.bytes = bytes;
}

void MemoryManager::AddReclaimer(Reclaimer& reclaimer, Holding holding, DeviceId device) {
  sources_.push_back({&reclaimer, holding, device});
}

void MemoryManager::RemoveReclaimer(const Reclaimer& reclaimer) {
  std::erase_if(sources_, [&](const Source& source) { return source.reclaimer == &reclaimer; });
}

Commitment MemoryManager::Commit(Tenure tenure, int64_t bytes, DeviceId device) {
  Commitment commitment(this, device, tenure);
  commitment.Grow(bytes);
  return commitment;
}

Reservation MemoryManager::Charge(Purpose purpose, int64_t bytes, DeviceId device) {
  AddCharge(device, purpose, bytes);
  return {this, device, purpose, bytes, Commitment(this, device, Tenure::kRequest)};
}

Reservation MemoryManager::Reserve(Purpose purpose, Tenure tenure, int64_t bytes, DeviceId device) {
  Reservation reservation(this, device, purpose, 0, Commitment(this, device, tenure));
  reservation.Grow(bytes);
  return reservation;
}

std::optional<Reservation> MemoryManager::TryCharge(Purpose purpose, int64_t bytes, DeviceId device) {
  if (TryAddCharge(device, purpose, bytes) > 0) return std::nullopt;
  return Reservation(this, device, purpose, bytes, Commitment(this, device, Tenure::kRequest));
}

DeviceMemory MemoryManager::Snapshot(DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  return devices_[device];
}

std::vector<DeviceMemory> MemoryManager::SnapshotAll() const {
  const std::scoped_lock lock(mutex_);
  return devices_;
}

void MemoryManager::Refuse(bool may_wait, std::string_view what, int64_t bytes, int64_t room,
                           std::string_view advice, DeviceId device) const {
  const DeviceBudget budget = Snapshot(device).budget;
  Fail(may_wait ? ErrorCode::kNoRoom : ErrorCode::kResourceExhausted,
       "{} needs {} ({} bytes), but only {} of the {} budget of {} can be had for it; {}raise {} by at "
       "least {} MiB",
       what, FormatBytes(bytes), bytes, FormatBytes(std::max<int64_t>(room, 0)), budget.name,
       FormatBytes(budget.bytes), advice, device == kHost ? "--memory" : "that budget",
       CeilDiv(bytes - room, kMiB));
}

int64_t MemoryManager::TryAddCommitment(DeviceId device, Tenure tenure, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  DeviceMemory& memory = devices_[device];
  const int64_t lacking = bytes - (memory.budget.bytes - memory.committed_total());
  if (lacking > 0) return lacking;
  memory.committed[static_cast<size_t>(tenure)] += bytes;
  return 0;
}

int64_t MemoryManager::TryAddCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  DeviceMemory& memory = devices_[device];
  if (bytes > memory.free()) return bytes - memory.free();
  memory.ledger.Charge(purpose, bytes);
  return 0;
}

void MemoryManager::AddCommitment(DeviceId device, Tenure tenure, int64_t bytes) {
  while (const int64_t lacking = TryAddCommitment(device, tenure, bytes)) {
    // Nothing is given up for a commitment that would fail anyway.
    const int64_t reclaimable = Reclaimable(device, Holding::kCommitted);
    if (reclaimable < lacking) Refuse(true, "the work", bytes, bytes - lacking + reclaimable, "", device);
    if (!Reclaim(device, Holding::kCommitted, lacking))
      Refuse(true, "the work", bytes, bytes - lacking, "", device);
  }
}

void MemoryManager::AddCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  // Another thread may free memory while this one finds nothing to reclaim, so it tries once more.
  bool exhausted = false;
  while (const int64_t lacking = TryAddCharge(device, purpose, bytes)) {
    if (exhausted) Refuse(true, "the work", bytes, bytes - lacking, "", device);
    exhausted = !Reclaim(device, Holding::kEvictable, lacking);
  }
}

void MemoryManager::RemoveCommitment(DeviceId device, Tenure tenure, int64_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    devices_[device].committed[static_cast<size_t>(tenure)] -= bytes;
  }
  if (tenure == Tenure::kRequest && release_listener_) release_listener_();
}

void MemoryManager::RemoveCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  const bool on_heap = device == kHost && (purpose == Purpose::kRequests || purpose == Purpose::kMetadata);
  if (on_heap && heap_slack_.fetch_add(bytes) + bytes > kMostHeapSlack) {
    heap_slack_ = 0;
    TrimHeap();
  }
  const std::scoped_lock lock(mutex_);
  devices_[device].ledger.Release(purpose, bytes);
}

int64_t MemoryManager::Reclaimable(DeviceId device, Holding holding) const {
  int64_t bytes = 0;
  for (const Source& source : sources_) {
    if (source.device == device && source.holding == holding) bytes += source.reclaimer->Reclaimable();
  }
  return bytes;
}

bool MemoryManager::Reclaim(DeviceId device, Holding holding, int64_t bytes) {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return source.device == device && source.holding == holding && source.reclaimer->Reclaim(bytes);
  });
}

}  // namespace ballast
