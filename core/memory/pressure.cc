#include "core/memory/pressure.h"

#include <algorithm>
#include <utility>

#include "core/base/units.h"

namespace ballast {

void Pressure::Update(std::span<const MemoryPool> pools, int64_t own, int64_t budget, int64_t used) {
  int64_t target = budget;
  ratio_ = 0;
  capacity_ = kSaturated;
  for (const MemoryPool& pool : pools) {
    const auto capacity = static_cast<double>(pool.capacity);
    const int64_t others = std::max<int64_t>(pool.used - own, 0);
    target = std::min(target, std::max(budget, static_cast<int64_t>(threshold_ * capacity)) - others);
    capacity_ = std::min(capacity_, pool.capacity);
    ratio_ = std::max(ratio_, std::min(static_cast<double>(pool.used) / capacity, 1.0));
  }
  // The pools and the daemon's own use are not read at the same instant, which looks like a little of
  // others'.
  const int64_t noise = budget / 64;
  const int64_t step = budget / 16;
  if (std::exchange(budget_, budget) != budget) limit_ = budget;
  if (target < limit_ - noise || target > limit_ + step || target == budget)
    limit_ = std::max<int64_t>(target, 0);

  if (limit_ < budget && used > limit_ - noise) {
    active_ = true;
  } else if (limit_ == budget || used < limit_ - step) {
    active_ = false;
  }
}

}  // namespace ballast
