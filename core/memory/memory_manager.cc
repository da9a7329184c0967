#include "core/memory/memory_manager.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Requests and metadata live on the heap, which keeps what is freed. No more than this much of them is
// released without a trim; the runtime's headroom covers it.
constexpr int64_t kMostHeapSlack = 2 * kMiB;

// Releases the lock before it writes.
void Trace(std::unique_lock<std::mutex>& lock, std::string_view verb, const DeviceMemory& memory,
           Purpose purpose, int64_t bytes) {
  const int64_t used = memory.ledger.total().used();
  lock.unlock();
  if (bytes > 0)
    Log(LogLevel::kDebug, "{} {} bytes of {} on {}, which now holds {}", verb, bytes,
        kPurposeNames[static_cast<size_t>(purpose)], memory.budget.name, used);
}

}  // namespace

std::string_view BudgetFlag(DeviceId device) {
  if (device >= kFirstGpu) return "--vram";
  return device == kHost ? "--memory" : "--disk";
}

MemoryManager::MemoryManager(std::vector<DeviceBudget> budgets) {
  for (DeviceBudget& budget : budgets) devices_.push_back({.budget = std::move(budget)});
}

void MemoryManager::SetBudget(int64_t bytes, DeviceId device) {
  const std::scoped_lock lock(mutex_);
  devices_[device].budget.bytes = bytes;
}

void MemoryManager::Squeeze(int64_t limit, DeviceId device) {
  const std::scoped_lock lock(mutex_);
  devices_[device].squeezed_to = limit;
}

void MemoryManager::Shed(DeviceId device) {
  for (bool more = true; more;) {
    const DeviceMemory memory = Snapshot(device);
    const int64_t excess = memory.committed_total() - memory.limit();
    more = (excess > 0 && Reclaim(device, Holding::kCommitted, excess)) ||
           (memory.free() < 0 && Reclaim(device, Holding::kEvictable, -memory.free()));
  }
}

void MemoryManager::ResetPeaks() {
  const std::scoped_lock lock(mutex_);
  for (DeviceMemory& device : devices_) device.ledger.ResetPeaks();
}

void MemoryManager::AddReclaimer(Reclaimer& reclaimer, Holding holding, DeviceId device) {
  sources_.push_back({&reclaimer, holding, device});
}

void MemoryManager::RemoveReclaimer(const Reclaimer& reclaimer) {
  std::erase_if(sources_, [&](const Source& source) { return source.reclaimer == &reclaimer; });
}

Commitment MemoryManager::Commit(Lifetime lifetime, int64_t bytes, DeviceId device) {
  Commitment commitment(this, device, lifetime);
  commitment.Grow(bytes);
  return commitment;
}

Reservation MemoryManager::Charge(Purpose purpose, int64_t bytes, DeviceId device) {
  AddCharge(device, purpose, bytes);
  return {this, device, purpose, bytes, Commitment(this, device, Lifetime::kRequest)};
}

Reservation MemoryManager::Reserve(Purpose purpose, Lifetime lifetime, int64_t bytes, DeviceId device) {
  Reservation reservation(this, device, purpose, 0, Commitment(this, device, lifetime));
  if (device == kDisk && Snapshot(kDisk).budget.in_memory)
    reservation.on_host_ = std::make_unique<Reservation>(Reserve(purpose, Lifetime::kStanding, 0));
  reservation.Grow(bytes);
  return reservation;
}

std::optional<Reservation> MemoryManager::TryCharge(Purpose purpose, int64_t bytes, DeviceId device) {
  if (TryAddCharge(device, purpose, bytes) > 0) return std::nullopt;
  return Reservation(this, device, purpose, bytes, Commitment(this, device, Lifetime::kRequest));
}

std::optional<Commitment> MemoryManager::TryCommit(Lifetime lifetime, int64_t bytes, bool displace,
                                                   DeviceId device) {
  Commitment commitment(this, device, lifetime);
  if (bytes == 0) return commitment;
  if ((displace ? DisplaceAndCommit(device, lifetime, bytes, true)
                : TryAddCommitment(device, lifetime, bytes, true)) > 0)
    return std::nullopt;
  commitment.bytes_ = bytes;
  return commitment;
}

std::optional<Reservation> MemoryManager::TryReserve(Purpose purpose, int64_t bytes, bool displace,
                                                     DeviceId device) {
  std::optional<Commitment> commitment = TryCommit(Lifetime::kReclaimable, bytes, displace, device);
  if (!commitment) return std::nullopt;
  AddCharge(device, purpose, bytes);
  return Reservation(this, device, purpose, bytes, std::move(*commitment));
}

int64_t MemoryManager::Obtainable(DeviceId device) const {
  const DeviceMemory memory = Snapshot(device);
  return std::max<int64_t>(
      memory.limit() - memory.committed_total() + Reclaimable(device, Holding::kCommitted), 0);
}

DeviceMemory MemoryManager::Snapshot(DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  return devices_[device];
}

std::vector<DeviceMemory> MemoryManager::SnapshotAll() const {
  const std::scoped_lock lock(mutex_);
  return devices_;
}

int64_t MemoryManager::FileBytesOnHost() const {
  const std::scoped_lock lock(mutex_);
  return devices_.size() > kDisk && devices_[kDisk].budget.in_memory ? devices_[kDisk].committed_firmly() : 0;
}

void MemoryManager::Refuse(bool may_wait, std::string_view what, int64_t bytes, int64_t room,
                           std::string_view advice, DeviceId device) const {
  throw Error(may_wait ? ErrorCode::kNoRoom : ErrorCode::kResourceExhausted,
              Shortage(what, bytes, room, advice, false, device));
}

std::string MemoryManager::Shortage(std::string_view what, int64_t bytes, int64_t room,
                                    std::string_view advice, bool lasting, DeviceId device) const {
  const DeviceBudget budget = Snapshot(device).budget;
  const std::string need =
      Format("{} needs {} ({} bytes), but only {} of the {} budget of {} can be had for it", what,
             FormatBytes(bytes), bytes, FormatBytes(std::max<int64_t>(room, 0)), budget.name,
             FormatBytes(budget.bytes));
  if (budget.in_memory)
    return Format("{}, since the state folder is in memory; {}move --state-dir to a disk", need, advice);
  const int64_t raise = device == kHost && advisor_ ? advisor_(bytes - room, lasting) : bytes - room;
  return Format("{}; {}raise {} by at least {} MiB, to {}MiB", need, advice, BudgetFlag(device),
                CeilDiv(raise, kMiB), CeilDiv(budget.bytes, kMiB) + CeilDiv(raise, kMiB));
}

int64_t MemoryManager::TryAddCommitment(DeviceId device, Lifetime lifetime, int64_t bytes, bool optional) {
  const std::scoped_lock lock(mutex_);
  DeviceMemory& memory = devices_[device];
  const int64_t lacking =
      bytes + memory.committed_total() - (optional ? memory.limit() : memory.budget.bytes);
  if (lacking > 0) return lacking;
  memory.committed[static_cast<size_t>(lifetime)] += bytes;
  return 0;
}

int64_t MemoryManager::TryAddCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  std::unique_lock lock(mutex_);
  DeviceMemory& memory = devices_[device];
  if (bytes > 0 && bytes > memory.free()) return bytes - memory.free();
  memory.ledger.Charge(purpose, bytes);
  Trace(lock, "charged", memory, purpose, bytes);
  return 0;
}

int64_t MemoryManager::DisplaceAndCommit(DeviceId device, Lifetime lifetime, int64_t bytes, bool optional) {
  int64_t lacking = TryAddCommitment(device, lifetime, bytes, optional);
  if (lacking == 0) return 0;
  // Nothing is given up for a commitment that would fail anyway.
  if (const int64_t beyond = lacking - Reclaimable(device, Holding::kCommitted); beyond > 0) return beyond;
  while (lacking > 0 && Reclaim(device, Holding::kCommitted, lacking))
    lacking = TryAddCommitment(device, lifetime, bytes, optional);
  return lacking;
}

void MemoryManager::AddCommitment(DeviceId device, Lifetime lifetime, int64_t bytes) {
  if (TryAddCommitment(device, lifetime, bytes, false) == 0) return;
  const auto displace = [&] {
    if (const int64_t lacking = DisplaceAndCommit(device, lifetime, bytes, false))
      throw Error(ErrorCode::kNoRoom,
                  Shortage("the work", bytes, bytes - lacking, "", lifetime < Lifetime::kRequest, device));
  };
  if (owner_.run) {
    owner_.run(displace);
  } else {
    displace();
  }
}

void MemoryManager::MoveCommitment(DeviceId device, Lifetime from, Lifetime to, int64_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    devices_[device].committed[static_cast<size_t>(from)] -= bytes;
    devices_[device].committed[static_cast<size_t>(to)] += bytes;
  }
  if (from == Lifetime::kRequest && owner_.on_release) owner_.on_release();
}

void MemoryManager::MoveCharge(DeviceId device, Purpose from, Purpose to, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  devices_[device].ledger.Move(from, to, bytes);
}

void MemoryManager::AddCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  // Another thread may free memory while this one finds nothing to reclaim, so it tries once more.
  bool exhausted = false;
  while (const int64_t lacking = TryAddCharge(device, purpose, bytes)) {
    if (exhausted) Refuse(true, "the work", bytes, bytes - lacking, "", device);
    exhausted = !Reclaim(device, Holding::kEvictable, lacking);
  }
}

void MemoryManager::RemoveCommitment(DeviceId device, Lifetime lifetime, int64_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    devices_[device].committed[static_cast<size_t>(lifetime)] -= bytes;
  }
  if (lifetime == Lifetime::kRequest && owner_.on_release) owner_.on_release();
}

void MemoryManager::RemoveCharge(DeviceId device, Purpose purpose, int64_t bytes) {
  const bool on_heap = device == kHost && (purpose == Purpose::kRequests || purpose == Purpose::kMetadata);
  if (on_heap && heap_slack_.fetch_add(bytes) + bytes > kMostHeapSlack) {
    heap_slack_ = 0;
    TrimHeap();
  }
  std::unique_lock lock(mutex_);
  devices_[device].ledger.Release(purpose, bytes);
  Trace(lock, "released", devices_[device], purpose, bytes);
}

int64_t MemoryManager::Reclaimable(DeviceId device, Holding holding) const {
  int64_t bytes = 0;
  for (const Source& source : sources_) {
    if (source.device == device && source.holding == holding) bytes += source.reclaimer->Reclaimable(device);
  }
  return bytes;
}

bool MemoryManager::Reclaim(DeviceId device, Holding holding, int64_t bytes) {
  return std::ranges::any_of(sources_, [&](const Source& source) {
    return source.device == device && source.holding == holding && source.reclaimer->Reclaim(bytes, device);
  });
}

}  // namespace ballast
