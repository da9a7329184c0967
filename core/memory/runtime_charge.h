#pragma once

#include <cstdint>
#include <functional>

#include "core/base/units.h"
#include "core/memory/memory_manager.h"

namespace ballast {

// Charges, as `runtime`, the part of the resident size that has no other owner (libraries, stacks, allocator
// slack), plus headroom for what a step may add before it is measured again. Not thread-safe.
class RuntimeCharge {
 public:
  static constexpr int64_t kHeadroom = 16 * kMiB;

  // Measures at once, so construct it after a warm-up. Throws kNoRoom if the budget is too small.
  RuntimeCharge(MemoryManager& memory, std::function<int64_t()> resident_bytes);

  // Measures again, between steps, and follows the result up or down.
  void Reconcile();

  int64_t bytes() const { return reservation_.bytes(); }

 private:
  int64_t Unowned() const;

  MemoryManager& memory_;
  std::function<int64_t()> resident_bytes_;
  Reservation reservation_;
  int64_t floor_ = 0;
  bool warned_ = false;
};

}  // namespace ballast
