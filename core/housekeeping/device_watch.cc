#include "core/housekeeping/device_watch.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/memory/allowances.h"
#include "core/os/process.h"

namespace ballast {
namespace {

// Returns the bytes that went back to the kernel.
int64_t TrimAllocators(const HousekeepingOptions& options) {
  const int64_t before = AnonymousBytes();
  options.trim_libraries();
  TrimHeap();
  return std::max<int64_t>(before - AnonymousBytes(), 0);
}

class HostWatch final : public DeviceWatch {
 public:
  HostWatch(MemoryManager& memory, const HousekeepingOptions& options)
      : DeviceWatch(memory,
                    {.held_bytes = [&] { return options.resident_bytes() + memory.FileBytesOnHost(); },
                     .trim = [&] { return TrimAllocators(options); },
                     .least = options.least_runtime_bytes},
                    options),
        root_(options.system_root),
        host_{.gpus = ReadGpuNames(root_)} {}

  void Read() override {
    const std::vector<MemoryPool> pools = ReadMemoryPools(root_);
    // Mapped weights are page cache, which no pool counts as use.
    Update(pools, AnonymousBytes() + memory_.FileBytesOnHost());
    const std::scoped_lock lock(mutex_);
    host_.total_bytes = pools[0].capacity;
    host_.free_bytes = pools[0].capacity - pools[0].used;
    host_.capacity_bytes = std::ranges::min(pools, {}, &MemoryPool::capacity).capacity;
  }

  int64_t CacheBytes(int64_t room, const std::optional<int64_t>& configured) const override {
    return configured.value_or(room / kRoomPerCacheByte);
  }

  void AddToReport(MemoryReport& report) const override {
    DeviceWatch::AddToReport(report);
    const std::scoped_lock lock(mutex_);
    report.host = host_;
  }

 private:
  const Path root_;
  HostReport host_;
};

class GpuWatch final : public DeviceWatch {
 public:
  GpuWatch(MemoryManager& memory, Gpu& gpu, const HousekeepingOptions& options)
      : DeviceWatch(memory,
                    {gpu.device->id(), gpu.device->traits().headroom, [this] { return HeldBytes(); },
                     [this] { return Trim(); }, [this] { return Overcounted(); }},
                    options),
        gpu_(gpu) {}

  bool surprised() const override { return gpu_.pager.sheds() != sheds_; }

  void Read() override {
    Accelerator& device = *gpu_.device;
    sheds_ = gpu_.pager.sheds();
    if (gpu_.CheckForLoss()) return;
    const DriverUsage usage = device.ReadDriver();
    Update({&usage.pool, 1}, usage.context + device.ReadAllocator().reserved);
    // Whatever the ledger believes, the allocator stops short of the budget. A lower budget takes hold as
    // what is committed falls to it. Half of the headroom is for the context to grow into, and half for the
    // allocator's rounding.
    const DeviceMemory memory = memory_.Snapshot(id());
    device.LimitAllocator(std::max(memory.budget.bytes, memory.committed_firmly()) - usage.context -
                          device.traits().headroom / 2);
    const std::scoped_lock lock(mutex_);
    if (!driver_) first_context_ = usage.context;
    driver_ = usage;
  }

  // A weight that does not stay crosses the bus for every token, and state that leaves crosses it once. So
  // the caches share what the open models' weights leave, though never less than a quarter of the room.
  int64_t CacheBytes(int64_t room, const std::optional<int64_t>& configured) const override {
    return std::min(std::max(room - gpu_.placed_bytes, room / 4) / kRoomPerCacheByte,
                    configured.value_or(kSaturated));
  }

  void AddToReport(MemoryReport& report) const override {
    DeviceWatch::AddToReport(report);
    const AllocatorUsage allocator = gpu_.device->ReadAllocator();
    const std::scoped_lock lock(mutex_);
    report.gpus.push_back({id(), gpu_.device->traits().product, driver_.value_or(DriverUsage()), allocator,
                           gpu_.pager.sheds()});
  }

 private:
  // What the allocator merely caches does not count: it gives that back by itself before it fails.
  int64_t HeldBytes() {
    if (!driver_) Read();
    const AllocatorUsage allocator = gpu_.device->ReadAllocator();
    return driver_.value_or(DriverUsage()).context + allocator.allocated + allocator.stranded;
  }

  // A driver that cannot tell processes apart may have counted others' memory in the context at first.
  int64_t Overcounted() const {
    return std::max<int64_t>(first_context_ - driver_.value_or(DriverUsage()).context, 0);
  }

  int64_t Trim() {
    const int64_t before = gpu_.device->ReadAllocator().reserved;
    gpu_.device->Trim();
    return before - gpu_.device->ReadAllocator().reserved;
  }

  Gpu& gpu_;
  int64_t sheds_ = 0;
  int64_t first_context_ = 0;
  std::optional<DriverUsage> driver_;
};

}  // namespace

DeviceWatch::DeviceWatch(MemoryManager& memory, RuntimeCharge::Gauge gauge,
                         const HousekeepingOptions& options)
    : memory_(memory),
      gauge_(std::move(gauge)),
      collector_(memory, gauge_.device, gauge_.trim),
      pressure_(options.pressure_threshold) {
  collector_.SetThreshold(options.gc_threshold);
}

int64_t DeviceWatch::MeasureRuntime() { return runtime_.emplace(memory_, gauge_).bytes(); }

void DeviceWatch::SetHeadroom(int64_t bytes) {
  if (runtime_) runtime_->SetHeadroom(bytes);
  gauge_.headroom = bytes;
}

void DeviceWatch::Tend() {
  if (runtime_) runtime_->Reconcile();
  collector_.CollectIfDue();
}

void DeviceWatch::Update(std::span<const MemoryPool> pools, int64_t own) {
  const DeviceMemory memory = memory_.Snapshot(id());
  pressure_.Update(pools, own, memory.budget.bytes, memory.ledger.total().used());
  const std::scoped_lock lock(mutex_);
  upkeep_.pressure_ratio = pressure_.ratio();
  upkeep_.under_pressure = pressure_.active();
}

void DeviceWatch::AddToReport(MemoryReport& report) const {
  const std::scoped_lock lock(mutex_);
  DeviceUpkeep& upkeep = report.upkeep[id()] = upkeep_;
  upkeep.gc = collector_.counts();
}

std::unique_ptr<DeviceWatch> WatchHost(MemoryManager& memory, const HousekeepingOptions& options) {
  return std::make_unique<HostWatch>(memory, options);
}

std::unique_ptr<DeviceWatch> WatchGpu(MemoryManager& memory, Gpu& gpu, const HousekeepingOptions& options) {
  return std::make_unique<GpuWatch>(memory, gpu, options);
}

}  // namespace ballast
