#include "core/housekeeping/housekeeping.h"

#include <algorithm>
#include <ranges>

#include "core/base/arithmetic.h"
#include "core/base/log.h"
#include "core/memory/allowances.h"
#include "core/os/process.h"

namespace ballast {
namespace {

constexpr auto kWatchInterval = std::chrono::milliseconds(250);
constexpr auto kSampleInterval = std::chrono::seconds(1);
constexpr size_t kMostSamples = 600;
constexpr auto kColdAfter = std::chrono::minutes(1);
constexpr int64_t kBudgetPerIndexByte = 28;

// The index of conversations, and files on tmpfs, take this much of a request's room before they raise the
// floor. So a daemon at its floor can store some, and still start again.
int64_t StoredBytesInFloor(int64_t budget) { return Allowances(budget).working / 2; }

}  // namespace

Housekeeping::Housekeeping(const JobServices& services, const Gpus& gpus, HousekeepingOptions options)
    : services_(services), options_(std::move(options)) {
  watches_[kHost].watch = WatchHost(services.memory, options_);
  for (const auto& gpu : gpus.all()) {
    watches_[gpu->device->id()].watch = WatchGpu(services.memory, *gpu, options_);
    headroom_for_gpus_ += gpu->device->traits().host_headroom;
  }
}

int64_t Housekeeping::StoredBytes() const {
  return services_.conversations.index_bytes() + services_.memory.FileBytesOnHost();
}

int64_t Housekeeping::Floor(DeviceId device) const {
  const int64_t within_working_room =
      device == kHost ? std::min(StoredBytes(), StoredBytesInFloor(followed_)) : 0;
  return services_.memory.Snapshot(device).committed_for(Lifetime::kStanding) +
         services_.registry.StayingBytes(device) + WorkingBytes(device, followed_) - within_working_room;
}

int64_t Housekeeping::AllowancesAt(int64_t budget) const {
  const Allowances allowances(budget);
  return allowances.headroom + allowances.working + admission_.bytes_at(budget);
}

void Housekeeping::SizeHeadroomFor(int64_t budget) {
  watches_.at(kHost).watch->SetHeadroom(Allowances(budget).headroom + headroom_for_gpus_);
  followed_ = budget;
}

void Housekeeping::SetAdmission(AdmissionRoom admission, int64_t sized_for) {
  admission_ = std::move(admission);
  SizeHeadroomFor(sized_for);
  services_.memory.SetAdvisor([this](int64_t lacking, bool lasting) {
    const int64_t budget = services_.memory.Snapshot().budget.bytes;
    if (lacking > kSaturated / 4) return lacking;
    const int64_t wanted = budget - AllowancesAt(budget) + lacking +
                           (lasting ? Allowances(budget).working : 0) + Allowances::kFloorNoise;
    return SmallestBudget([&](int64_t raised) { return wanted + AllowancesAt(raised); }) - budget;
  });
}

int64_t Housekeeping::LeastBudget(DeviceId device) const {
  if (device != kHost) return Floor(device);
  const int64_t stored = StoredBytes();
  const auto following = [&](int64_t budget) {
    return AllowancesAt(budget) - std::min(stored, StoredBytesInFloor(budget));
  };
  const int64_t fixed = Floor(kHost) - following(followed_);
  return SmallestBudget([&](int64_t budget) { return fixed + following(budget); });
}

void Housekeeping::SetHostBudget(const BudgetRule& rule) {
  rule_ = rule;
  capacity_ = ReadMemoryCapacity(options_.system_root).bytes;
  ApplyRule();
}

void Housekeeping::ApplyRule() {
  MemoryManager& memory = services_.memory;
  // A size that the operator gave has been checked against the floor, which may have moved a little since.
  const int64_t wanted = rule_->At(capacity_);
  const int64_t budget = wanted == rule_->bytes ? wanted : std::max(wanted, LeastBudget(kHost));
  memory.SetBudget(std::max(memory.Snapshot().budget.bytes, budget));
  admission_.follow(budget);
  SizeHeadroomFor(budget);
  memory.SetBudget(budget);
  gc_threshold_ = watches_.at(kHost).watch->collector().threshold();
  ShareOutState();
  AnswerPressure(watches_.at(kHost));
}

void Housekeeping::FollowCapacity(int64_t capacity) {
  if (std::exchange(capacity_, capacity) == capacity) return;
  const int64_t before = followed_;
  ApplyRule();
  if (followed_ == before) return;
  Log(followed_ < before ? LogLevel::kWarning : LogLevel::kInfo,
      "the limit on memory is now {}, so the budget is now {}{}", FormatBytes(capacity),
      FormatBytes(followed_), followed_ > capacity ? ", which is the floor; raise the limit" : "");
}

void Housekeeping::SetGpuBudget(int64_t bytes, DeviceId device) {
  services_.memory.SetBudget(bytes, device);
  gc_threshold_ = watches_.at(kHost).watch->collector().threshold();
  AnswerPressure(watches_.at(device));
}

// What is stored takes memory again at the next start, so it may have only a part of what is above the floor.
void Housekeeping::ShareOutState() {
  MemoryManager& memory = services_.memory;
  const int64_t budget = memory.Snapshot().budget.bytes;
  const int64_t in_floor = StoredBytesInFloor(budget);
  const int64_t spare =
      std::max<int64_t>(budget - Floor(kHost) + std::max<int64_t>(StoredBytes() - in_floor, 0), 0);
  const int64_t at_floor = in_floor * 3 / 8;
  const bool files_take_memory = memory.Snapshot(kDisk).budget.in_memory;
  const int64_t for_index = at_floor + spare / (files_take_memory ? 4 : 2);
  services_.conversations.SetCapacity(std::min(budget / kBudgetPerIndexByte, for_index));
  if (!files_take_memory) return;
  memory.SetBudget(std::min(options_.disk, at_floor + spare / 2), kDisk);
  memory.Shed(kDisk);
}

void Housekeeping::SetGcThreshold(std::optional<int64_t> bytes) {
  for (auto& [device, watched] : watches_) watched.watch->collector().SetThreshold(bytes);
  gc_threshold_ = watches_.at(kHost).watch->collector().threshold();
}

void Housekeeping::AnswerPressure(Watched& watched) {
  MemoryManager& memory = services_.memory;
  DeviceWatch& watch = *watched.watch;
  const DeviceId device = watch.id();
  const DeviceMemory before = memory.Snapshot(device);
  watch.Read();
  const Pressure& pressure = watch.pressure();
  const bool was_active = std::exchange(watched.under_pressure, pressure.active());

  const int64_t least = Floor(device);
  const int64_t limit = std::min(std::max(pressure.limit(), least), before.budget.bytes);
  memory.Squeeze(limit, device);
  const int64_t room = std::max<int64_t>(limit - before.committed_for(Lifetime::kStanding), 0);
  services_.cache.SetCapacity(watch.CacheBytes(room, options_.activation_cache), device);
  services_.states.SetCapacity(watch.CacheBytes(room, options_.state_cache), device);

  const std::string where = device == kHost ? "memory" : before.budget.name;
  if (pressure.active() && !was_active) {
    Log(LogLevel::kWarning,
        "memory pressure has begun: other processes have filled {} to {:.0f}%, so the budget in force is {}",
        where, 100 * pressure.ratio(), FormatBytes(limit));
  }
  if (was_active && !pressure.active()) {
    Log(LogLevel::kInfo, "memory pressure has ended{}: the budget in force is {}",
        device == kHost ? "" : " on " + where, FormatBytes(limit));
  }
  if (pressure.active() && (!was_active || limit < before.limit() - kMiB))
    CleanUp(watch, pressure.limit() <= least, GcReason::kPressure);
  memory.Shed(device);
}

void Housekeeping::CleanUp(DeviceWatch& watch, bool aggressive, GcReason reason) {
  const Clock::time_point cold = aggressive ? Clock::time_point::max() : Clock::now() - kColdAfter;
  services_.cache.DropUnusedSince(cold, watch.id());
  services_.states.SpillUnusedSince(cold, watch.id());
  if (watch.id() == kHost) services_.grammars.DropUnusedSince(cold);
  if (aggressive) services_.registry.ReleaseIdle(watch.id());
  watch.collector().Collect(reason);
}

void Housekeeping::Trim(bool aggressive) {
  for (auto& [device, watched] : watches_) CleanUp(*watched.watch, aggressive, GcReason::kManual);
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
  services_.preparers.Collect();
  services_.grammars.Collect();
  services_.states.Tend();
  if (!rule_) return Clock::time_point::max();
  const Clock::time_point now = Clock::now();
  const Clock::time_point next_close = services_.registry.CloseIdle(now);
  const bool due = now >= next_watch_;
  if (due) {
    next_watch_ = now + kWatchInterval;
    services_.conversations.Expire(std::chrono::system_clock::now());
    ShareOutState();
  }
  for (auto& [device, watched] : watches_) {
    try {
      if (options_.idle(device)) {
        watched.watch->Tend();
        services_.memory.Shed(device);  // Of what the last step had pinned.
      }
      if (due || watched.watch->surprised()) AnswerPressure(watched);
      if (due && device == kHost) FollowCapacity(watched.watch->pressure().capacity());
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
  for (const auto& [device, watched] : watches_ | std::views::reverse) watched.watch->AddToReport(report);
  report.gc_threshold = gc_threshold_;
  const std::scoped_lock lock(mutex_);
  report.history.assign(history_.begin(), history_.end());
}

}  // namespace ballast
