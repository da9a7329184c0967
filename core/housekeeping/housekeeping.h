#pragma once

#include <deque>
#include <mutex>

#include "core/housekeeping/device_watch.h"
#include "core/memory/budget_rule.h"
#include "core/tasks/job_services.h"

namespace ballast {

// What the scheduler's thread does between steps: on the host and on each GPU it measures the runtime,
// answers pressure, collects garbage, and lets idle things go. Only that thread uses it; AddToReport() is the
// exception.
class Housekeeping {
 public:
  Housekeeping(const JobServices& services, const Gpus& gpus, HousekeepingOptions options);

  // Measures the runtime, so call it after a warm-up. Returns what that is charged.
  int64_t MeasureRuntime(DeviceId device) { return watches_.at(device).watch->MeasureRuntime(); }
  // What is committed there for good, and room for the least of requests.
  int64_t Floor(DeviceId device) const;
  // `admission` is sized for the budget `sized_for`, and the runtime's headroom becomes so. Both follow the
  // host's budget from now on. Call it before the host's runtime is measured.
  void SetAdmission(AdmissionRoom admission, int64_t sized_for);
  // The floor of a budget: on the host, the allowances would be smaller there.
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

  // The allowances that are larger in a larger budget of the host.
  int64_t AllowancesAt(int64_t budget) const;
  void SizeHeadroomFor(int64_t budget);
  void ApplyRule();
  void FollowCapacity(int64_t capacity);
  void ShareOutState();
  int64_t StoredBytes() const;
  void AnswerPressure(Watched& watched);
  void CleanUp(DeviceWatch& watch, bool aggressive, GcReason reason);
  void Record();

  JobServices services_;
  const HousekeepingOptions options_;
  int64_t headroom_for_gpus_ = 0;                        // What their drivers may take on the host.
  std::map<DeviceId, Watched, std::greater<>> watches_;  // The GPUs first, since they spill to the host.
  AdmissionRoom admission_;
  int64_t followed_ = 0;  // The budget that the allowances are sized for.
  std::optional<BudgetRule> rule_;
  int64_t capacity_ = 0;  // That the rule was last applied to.
  Clock::time_point next_watch_;
  Clock::time_point next_sample_;
  Counter gc_threshold_;

  mutable std::mutex mutex_;  // Guards what follows.
  std::deque<MemorySample> history_;
};

}  // namespace ballast
