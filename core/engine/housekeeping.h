#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "core/engine/engine_options.h"
#include "core/engine/jobs.h"
#include "core/engine/memory_report.h"
#include "core/memory/pressure.h"
#include "core/memory/runtime_charge.h"

namespace ballast {

// What the scheduler's thread does between steps: it measures the runtime, watches for pressure, collects
// garbage, and lets idle things go. Only that thread uses it; AddToReport() is the exception.
class Housekeeping {
 public:
  Housekeeping(const JobServices& services, const EngineOptions& options);

  // Measures the runtime, so call it after a warm-up. Returns what that is charged.
  int64_t MeasureRuntime();
  // The smallest budget that leaves room for a request. `follower` is sized for the budget `from`.
  int64_t LeastBudget(const BudgetFollower& follower, int64_t from) const;
  // The first call starts the watching. Memory falls to a lower budget as soon as running requests allow.
  void SetBudget(int64_t bytes);
  void SetGcThreshold(std::optional<int64_t> bytes);

  // Returns when to call it again.
  Clock::time_point Run();
  // Drops cold entries and trims the allocators; if `aggressive`, every entry and all idle weights too.
  void CleanUp(bool aggressive, GcReason reason);

  void AddToReport(MemoryReport& report) const;

 private:
  void WatchPressure();
  void Record();

  JobServices services_;
  const EngineOptions& options_;
  std::optional<RuntimeCharge> runtime_;
  Collector collector_;
  Pressure pressure_;
  bool watching_ = false;
  Clock::time_point next_watch_;
  Clock::time_point next_sample_;
  Counter gc_threshold_;

  mutable std::mutex mutex_;  // Guards what follows.
  HostReport host_;
  std::deque<MemorySample> history_;
};

}  // namespace ballast
