#include "core/engine/housekeeping.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/os/process.h"
#include "core/tensor/allocators.h"

namespace ballast {
namespace {

constexpr auto kWatchInterval = std::chrono::milliseconds(250);
constexpr auto kSampleInterval = std::chrono::seconds(1);
constexpr size_t kMostSamples = 600;
constexpr auto kColdAfter = std::chrono::minutes(1);
// Weights come back far more cheaply than state is recomputed, so the caches never give way to them. This
// cap, on each, is what leaves them room.
constexpr int64_t kRoomPerCacheByte = 4;

}  // namespace

Housekeeping::Housekeeping(const JobServices& services, const EngineOptions& options)
    : services_(services),
      options_(options),
      collector_(services.memory, kHost, TrimHostAllocators),
      pressure_(options.pressure_threshold),
      host_{.gpus = ReadGpuNames(options.system_root)} {
  collector_.SetThreshold(options.gc_threshold);
}

int64_t Housekeeping::MeasureRuntime() {
  TrimHostAllocators();
  return runtime_.emplace(services_.memory, ResidentBytes).bytes();
}

int64_t Housekeeping::LeastBudget(const BudgetFollower& follower, int64_t from) const {
  const int64_t fixed = services_.memory.Snapshot().committed_for(Tenure::kStanding) -
                        follower.bytes_at(from) + services_.registry.StayingBytes() + kLeastWorkingBytes;
  int64_t least = fixed;
  while (least < fixed + follower.bytes_at(least)) least = RoundUp(fixed + follower.bytes_at(least), kMiB);
  return least;
}

void Housekeeping::SetBudget(int64_t bytes) {
  services_.memory.SetBudget(bytes);
  gc_threshold_ = collector_.threshold();
  watching_ = true;
  WatchPressure();
}

void Housekeeping::SetGcThreshold(std::optional<int64_t> bytes) {
  collector_.SetThreshold(bytes);
  gc_threshold_ = collector_.threshold();
}

void Housekeeping::WatchPressure() {
  MemoryManager& memory = services_.memory;
  const std::vector<MemoryPool> pools = ReadMemoryPools(options_.system_root);
  const DeviceMemory before = memory.Snapshot();
  const bool was_active = pressure_.active();
  // Mapped weights are page cache, which no pool counts as use.
  pressure_.Update(pools, AnonymousBytes(), before.budget.bytes, before.ledger.total().used());

  const int64_t standing = before.committed_for(Tenure::kStanding);
  const int64_t least = standing + services_.registry.StayingBytes() + kLeastWorkingBytes;
  const int64_t limit = std::min(std::max(pressure_.limit(), least), before.budget.bytes);
  memory.Squeeze(limit);
  const int64_t share = std::max<int64_t>(limit - standing, 0) / kRoomPerCacheByte;
  services_.cache.SetCapacity(options_.activation_cache.value_or(share));
  services_.states.SetCapacity(options_.state_cache.value_or(share));

  if (pressure_.active() && !was_active) {
    Log(LogLevel::kWarning,
        "memory pressure has begun: other processes have filled memory to {:.0f}%, so the budget in force is "
        "{}",
        100 * pressure_.ratio(), FormatBytes(limit));
  }
  if (was_active && !pressure_.active())
    Log(LogLevel::kInfo, "memory pressure has ended: the budget in force is {}", FormatBytes(limit));
  if (pressure_.active() && (!was_active || limit < before.limit() - kMiB))
    CleanUp(pressure_.limit() <= least, GcReason::kPressure);
  memory.Shed();

  const std::scoped_lock lock(mutex_);
  host_.total_bytes = pools[0].capacity;
  host_.free_bytes = pools[0].capacity - pools[0].used;
  host_.capacity_bytes = std::ranges::min(pools, {}, &MemoryPool::capacity).capacity;
  host_.pressure_ratio = pressure_.ratio();
  host_.under_pressure = pressure_.active();
}

void Housekeeping::CleanUp(bool aggressive, GcReason reason) {
  const Clock::time_point cold = aggressive ? Clock::time_point::max() : Clock::now() - kColdAfter;
  services_.cache.DropUnusedSince(cold);
  services_.states.SpillUnusedSince(cold);
  if (aggressive) services_.registry.ReleaseIdle();
  collector_.Collect(reason);
}

void Housekeeping::Record() {
  const DeviceMemory memory = services_.memory.Snapshot();
  const MemorySample sample{std::chrono::system_clock::now(), memory.ledger.total().used(), memory.limit(),
                            ResidentBytes()};
  const std::scoped_lock lock(mutex_);
  if (history_.size() == kMostSamples) history_.pop_front();
  history_.push_back(sample);
}

Clock::time_point Housekeeping::Run() {
  services_.registry.CollectOpened();
  if (!watching_) return Clock::time_point::max();
  const Clock::time_point now = Clock::now();
  const Clock::time_point next_close = services_.registry.CloseIdle(now);
  runtime_->Reconcile();
  collector_.CollectIfDue();
  if (now >= next_watch_) {
    next_watch_ = now + kWatchInterval;
    services_.conversations.Expire(std::chrono::system_clock::now());
    try {
      WatchPressure();
    } catch (...) {
      Log(LogLevel::kWarning, "cannot watch memory pressure: {}", CurrentError().what());
    }
  }
  if (now >= next_sample_) {
    next_sample_ = now + kSampleInterval;
    Record();
  }
  return std::min(next_close, next_watch_);
}

void Housekeeping::AddToReport(MemoryReport& report) const {
  report.gc = collector_.counts();
  report.gc_threshold = gc_threshold_;
  const std::scoped_lock lock(mutex_);
  report.host = host_;
  report.history.assign(history_.begin(), history_.end());
}

}  // namespace ballast
