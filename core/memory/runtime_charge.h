#pragma once

#include <functional>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// Charges, as `runtime`, the part of what the process holds on a device that has no other owner (libraries,
// stacks, a GPU's context, allocator slack), plus headroom for what a step may add before it is measured
// again. Not thread-safe.
class RuntimeCharge {
 public:
  struct Gauge {
    DeviceId device = kHost;
    int64_t headroom = 0;
    std::function<int64_t()> held_bytes;
    std::function<int64_t()> trim;  // Returns the bytes that it gave back.
    // How much too high the first reading has proved to be.
    std::function<int64_t()> overcounted = [] { return 0; };
    int64_t least = 0;  // What it is known to reach, however low the first reading is.
  };

  // Measures at once, so construct it after a warm-up. Throws kNoRoom if the budget is too small.
  RuntimeCharge(MemoryManager& memory, Gauge gauge);

  // Measures again, between steps, and follows the result up or down.
  void Reconcile();
  // For a new budget. Throws kNoRoom if it does not fit.
  void SetHeadroom(int64_t headroom);
  int64_t bytes() const { return reservation_.bytes(); }

 private:
  int64_t Unowned() const;

  MemoryManager& memory_;
  Gauge gauge_;
  Reservation reservation_;
  int64_t at_start_ = 0;  // The first measurement, or `least`. The charge never falls under it.
  bool warned_ = false;
};

// No warm-up can know which of thousands of operators a program will page in, and their code is more than the
// runtime's headroom. If that does not fit beside `bytes` more, until the runtime is next measured, the code
// that only start-up ran makes room.
Reservation MakeRoomForCode(MemoryManager& memory, int64_t bytes);

}  // namespace ballast
