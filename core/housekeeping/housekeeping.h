#pragma once

#include <deque>
#include <mutex>

#include "core/housekeeping/device_watch.h"
#include "core/memory/budget_rule.h"
#include "core/tasks/jobs.h"

namespace ballast {

// What the scheduler's thread does between steps: on the host and on each GPU it measures the runtime,
// answers pressure, collects garbage, and lets idle things go. Only that thread uses it; AddToReport() is the
// exception.
class Housekeeping {
 public:
  Housekeeping(const JobServices& services, const Gpus& gpus, const EngineOptions& options);

  // Measures the runtime, so call it after a warm-up. Returns what that is charged.
  int64_t MeasureRuntime(DeviceId device) { return watches_.at(device).watch->MeasureRuntime(); }
  // What is committed there for good, and room for the least of requests.
  int64_t Floor(DeviceId device) const;
  // `follower` holds its commitment for the budget `sized_for`, and follows the host's budget from now on.
  void SetFollower(BudgetFollower follower, int64_t sized_for);
  // The smallest budget of the host that leaves `bytes` beside the follower's. Thread-safe once that is set.
  int64_t BudgetLeaving(int64_t bytes) const;
  // The floor of a budget: on the host, the follower would be smaller there.
  int64_t LeastBudget(DeviceId device) const;

  // With either, memory falls to a lower budget as soon as running requests allow. The first rule starts the
  // watching.
  void SetHostBudget(const BudgetRule& rule);
  void SetGpuBudget(int64_t bytes, DeviceId device);
  void SetGcThreshold(std::optional<int64_t> bytes);

  // Returns when to call it again.
  Clock::time_point Run();
  // Drops cold entries and trims the allocators; if `aggressive`, every entry and all idle weights too.
  void Trim(bool aggressive);

  void AddToReport(MemoryReport& report) const;

 private:
  struct Watched {
    std::unique_ptr<DeviceWatch> watch;
    bool under_pressure = false;
  };

  void ApplyRule();
  void FollowCapacity(int64_t capacity);
  void ShareOutState();
  int64_t StoredBytes() const;
  void AnswerPressure(Watched& watched);
  void CleanUp(DeviceWatch& watch, bool aggressive, GcReason reason);
  void Record();

  JobServices services_;
  const EngineOptions& options_;
  std::map<DeviceId, Watched, std::greater<>> watches_;  // The GPUs first, since they spill to the host.
  BudgetFollower follower_;
  int64_t followed_ = 0;  // The budget that it is sized for.
  std::optional<BudgetRule> rule_;
  int64_t capacity_ = 0;  // That the rule was last applied to.
  Clock::time_point next_watch_;
  Clock::time_point next_sample_;
  Counter gc_threshold_;

  mutable std::mutex mutex_;  // Guards what follows.
  std::deque<MemorySample> history_;
};

}  // namespace ballast
