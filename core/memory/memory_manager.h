#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/memory/ledger.h"
#include "core/memory/reservation.h"

namespace ballast {

// Holds memory that it can give up on demand. Never called under the manager's lock.
class Reclaimer {
 public:
  virtual ~Reclaimer() = default;

  virtual int64_t Reclaimable(DeviceId device) const = 0;

  // Frees about `bytes`. False if there was nothing left to free.
  virtual bool Reclaim(int64_t bytes, DeviceId device) = 0;
};

// The flag that sets a device's budget.
std::string_view BudgetFlag(DeviceId device);

struct DeviceBudget {
  std::string name;
  int64_t bytes = 0;
  bool in_memory = false;  // A disk that is a tmpfs: what is reserved there is reserved on the host too.
};

struct DeviceMemory {
  DeviceBudget budget;
  Ledger ledger;
  std::array<int64_t, 4> committed{};  // By lifetime.
  int64_t squeezed_to = std::numeric_limits<int64_t>::max();

  int64_t committed_for(Lifetime lifetime) const { return committed[static_cast<size_t>(lifetime)]; }
  int64_t committed_firmly() const { return committed[0] + committed[1] + committed[2]; }
  int64_t committed_total() const { return committed_firmly() + committed_for(Lifetime::kReclaimable); }
  // The budget in force, which pressure lowers. Only what a request cannot do without goes past it.
  int64_t limit() const { return std::min(budget.bytes, squeezed_to); }
  int64_t uncommitted() const { return std::max<int64_t>(limit() - committed_total(), 0); }
  int64_t free() const { return std::max(limit(), committed_total()) - ledger.total().used(); }
};

// The one arbiter of memory. For each device it keeps two sums within the budget:
//
//   charges      what is in memory now (the ledger);
//   commitments  the most that can be in memory without being evictable.
//
// Every charge is either evictable or covered by a commitment. So a covered charge can always be met by
// evicting, and whoever holds a commitment finishes without waiting on anyone: there is no deadlock.
//
// Thread-safe, apart from setting reclaimers, the owner and the advisor, which is done before and after all
// other use. Its lock is the innermost in the process: nothing is called or locked under it.
class MemoryManager {
 public:
  enum class Holding : uint8_t {
    kEvictable,  // Asked when a charge does not fit.
    kCommitted,  // Asked when a commitment does not fit.
  };

  // The thread whose structures the reclaimers of commitments are.
  struct Owner {
    // Runs an action there, and waits. It may run it again if it throws kNoRoom.
    std::function<void(const std::function<void()>&)> run;
    // Called, with no lock held, whenever a request's commitment shrinks.
    std::function<void()> on_release;
  };

  // By how much the host's budget must rise for `lacking` bytes more to be had. What is `lasting` must also
  // leave room for a request. It is called on any thread.
  using Advisor = std::function<int64_t(int64_t lacking, bool lasting)>;

  explicit MemoryManager(std::vector<DeviceBudget> budgets);
  explicit MemoryManager(int64_t host_bytes) : MemoryManager({{"cpu", host_bytes}}) {}

  // After lowering either, call Shed().
  void SetBudget(int64_t bytes, DeviceId device = kHost);
  void Squeeze(int64_t limit, DeviceId device = kHost);
  // Reclaims until the limit holds, or nothing more can be. For the owner's thread.
  void Shed(DeviceId device = kHost);

  // Reclaimers are asked in the order they were added.
  void AddReclaimer(Reclaimer& reclaimer, Holding holding, DeviceId device = kHost);
  void RemoveReclaimer(const Reclaimer& reclaimer);

  void SetOwner(Owner owner) { owner_ = std::move(owner); }
  void SetAdvisor(Advisor advisor) { advisor_ = std::move(advisor); }

  // These three throw kNoRoom, with the bytes needed and the budget, if reclaiming cannot make room.
  Commitment Commit(Lifetime lifetime, int64_t bytes, DeviceId device = kHost);
  // For memory that is evictable, or that a commitment of the caller's covers.
  Reservation Charge(Purpose purpose, int64_t bytes, DeviceId device = kHost);
  // Commits and charges.
  Reservation Reserve(Purpose purpose, Lifetime lifetime, int64_t bytes, DeviceId device = kHost);

  // Charge() without reclaiming.
  std::optional<Reservation> TryCharge(Purpose purpose, int64_t bytes, DeviceId device = kHost);

  // For what one can do without: these stay within the limit, and are for the owner's thread. If `displace`,
  // they reclaim others' commitments.
  std::optional<Commitment> TryCommit(Lifetime lifetime, int64_t bytes, bool displace,
                                      DeviceId device = kHost);
  // Its lifetime is kReclaimable.
  std::optional<Reservation> TryReserve(Purpose purpose, int64_t bytes, bool displace,
                                        DeviceId device = kHost);
  // The most that they could get.
  int64_t Obtainable(DeviceId device) const;

  void ResetPeaks();
  DeviceMemory Snapshot(DeviceId device = kHost) const;
  std::vector<DeviceMemory> SnapshotAll() const;
  // What the host holds for the files of a state folder that is in memory.
  int64_t FileBytesOnHost() const;

  // Throws kNoRoom or kResourceExhausted for something that needs `bytes` where only `room` can be had.
  [[noreturn]] void Refuse(bool may_wait, std::string_view what, int64_t bytes, int64_t room,
                           std::string_view advice, DeviceId device = kHost) const;

 private:
  friend class Commitment;
  friend class Reservation;

  struct Source {
    Reclaimer* reclaimer;
    Holding holding;
    DeviceId device;
  };

  void AddCommitment(DeviceId device, Lifetime lifetime, int64_t bytes);
  void RemoveCommitment(DeviceId device, Lifetime lifetime, int64_t bytes);
  void MoveCommitment(DeviceId device, Lifetime from, Lifetime to, int64_t bytes);
  void AddCharge(DeviceId device, Purpose purpose, int64_t bytes);
  void RemoveCharge(DeviceId device, Purpose purpose, int64_t bytes);

  void MoveCharge(DeviceId device, Purpose from, Purpose to, int64_t bytes);
  // Each returns the bytes that are lacking, or 0 once it has succeeded.
  int64_t TryAddCommitment(DeviceId device, Lifetime lifetime, int64_t bytes, bool optional);
  int64_t DisplaceAndCommit(DeviceId device, Lifetime lifetime, int64_t bytes, bool optional);
  int64_t TryAddCharge(DeviceId device, Purpose purpose, int64_t bytes);

  std::string Shortage(std::string_view what, int64_t bytes, int64_t room, std::string_view advice,
                       bool lasting, DeviceId device) const;

  int64_t Reclaimable(DeviceId device, Holding holding) const;
  bool Reclaim(DeviceId device, Holding holding, int64_t bytes);

  std::vector<Source> sources_;
  Owner owner_;
  Advisor advisor_;
  std::atomic<int64_t> heap_slack_ = 0;

  mutable std::mutex mutex_;
  std::vector<DeviceMemory> devices_;  // Guarded by mutex_.
};

}  // namespace ballast
