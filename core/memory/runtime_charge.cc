#include "core/memory/runtime_charge.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/log.h"
#include "core/os/process.h"

namespace ballast {

Reservation MakeRoomForCode(MemoryManager& memory, int64_t bytes) {
  constexpr int64_t kCodeBytes = 64 * kMiB;
  if (const DeviceMemory now = memory.Snapshot();
      std::min(now.free(), now.uncommitted()) >= bytes + kCodeBytes) {
    if (std::optional<Reservation> room = memory.TryReserve(Purpose::kActivations, kCodeBytes, false))
      return std::move(*room);
  }
  EvictLibraryCode();
  return {};
}

RuntimeCharge::RuntimeCharge(MemoryManager& memory, Gauge gauge) : memory_(memory), gauge_(std::move(gauge)) {
  gauge_.trim();
  at_start_ = RoundUp(std::max(Unowned(), gauge_.least), kMiB);
  reservation_ =
      memory_.Reserve(Purpose::kRuntime, Lifetime::kStanding, at_start_ + gauge_.headroom, gauge_.device);
}

void RuntimeCharge::SetHeadroom(int64_t headroom) {
  if (headroom > gauge_.headroom) {
    reservation_.Grow(headroom - gauge_.headroom);
  } else {
    reservation_.Shrink(gauge_.headroom - headroom);
  }
  gauge_.headroom = headroom;
}

int64_t RuntimeCharge::Unowned() const {
  // Other threads charge and release meanwhile. Counting all that was charged at any time during the
  // reading keeps their memory from being taken for the runtime's.
  const int64_t freed_before = memory_.Snapshot(gauge_.device).ledger.total().freed;
  const int64_t held = gauge_.held_bytes();
  const int64_t charged = memory_.Snapshot(gauge_.device).ledger.total().allocated - freed_before;
  return held - (charged - reservation_.bytes());
}

void RuntimeCharge::Reconcile() {
  const auto wanted = [this] {
    return std::max(at_start_ - gauge_.overcounted(), RoundUp(Unowned(), kMiB)) + gauge_.headroom;
  };
  // The charge moves only when the measurement has drifted this far, so what fits seldom changes.
  const int64_t slack = std::min(gauge_.headroom / 4, 4 * kMiB);
  const int64_t drift = wanted() - bytes();
  // Requests and steps in flight are charged for more than they use, which makes the runtime look smaller
  // than it is.
  const Ledger ledger = memory_.Snapshot(gauge_.device).ledger;
  if (drift < -slack &&
      ledger.of(Purpose::kRequests).used() + ledger.of(Purpose::kActivations).used() < slack) {
    reservation_.Shrink(-drift - slack);
  }
  if (drift <= slack) return;

  gauge_.trim();
  try {
    reservation_.Grow(std::max<int64_t>(wanted() - bytes(), 0));
    Log(LogLevel::kDebug, "the runtime is now charged {} on {}", FormatBytes(bytes()),
        memory_.Snapshot(gauge_.device).budget.name);
    warned_ = false;
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) {
      Log(LogLevel::kWarning, "the runtime is using its headroom until requests finish: {}", error.what());
    }
  }
}

}  // namespace ballast
