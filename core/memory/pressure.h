#pragma once

#include <cstdint>
#include <span>

#include "core/os/system_limits.h"

namespace ballast {

// How much of the budget other processes leave. A plain value that is fed readings.
class Pressure {
 public:
  // `threshold` is how full others may push a cgroup or the host.
  explicit Pressure(double threshold) : threshold_(threshold) {}

  // `own` is the daemon's part of each pool's use, and `used` its ledger's total.
  void Update(std::span<const MemoryPool> pools, int64_t own, int64_t budget, int64_t used);

  // The budget in force: over all pools, the least of max(budget, threshold * capacity) - others' use, and no
  // more than the budget. It falls at once, and rises only by steps, so that it does not flutter.
  int64_t limit() const { return limit_; }
  // The limit has held the daemon back, and has not recovered since.
  bool active() const { return active_; }
  // How full the fullest pool is, from 0 to 1.
  double ratio() const { return ratio_; }
  // The size of the smallest pool.
  int64_t capacity() const { return capacity_; }

 private:
  double threshold_;
  int64_t budget_ = 0;
  int64_t limit_ = 0;
  int64_t capacity_ = 0;
  bool active_ = false;
  double ratio_ = 0;
};

}  // namespace ballast
