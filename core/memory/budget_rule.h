#pragma once

#include <cstdint>
#include <optional>

#include "core/os/system_limits.h"

namespace ballast {

// What the operator asked the host's budget to be. The budget is worked out from it again whenever the memory
// that there is changes, as after `docker update`.
struct BudgetRule {
  // A fixed size that no longer fits gives way to the share, until it fits again.
  int64_t At(int64_t capacity) const;
  // Throws kInvalidArgument if it asks for more than there is.
  void Check(const MemoryCapacity& capacity) const;

  std::optional<int64_t> bytes;
  double share = 0.85;
};

}  // namespace ballast
