#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "core/device/accelerator.h"
#include "core/memory/collector.h"
#include "core/memory/memory_manager.h"
#include "core/state/cache_stats.h"
#include "core/weights/pager.h"

namespace ballast {

struct MemorySample {
  std::chrono::system_clock::time_point time;
  int64_t used = 0;
  int64_t limit = 0;
  int64_t resident = 0;
};

// What the pressure watcher saw last.
struct HostReport {
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;         // The page cache counts as free.
  int64_t capacity_bytes = 0;     // The cgroup's limit, else the total.
  std::vector<std::string> gpus;  // All that the driver lists, in use or not.
};

struct DeviceUpkeep {
  GcCounts gc;
  double pressure_ratio = 0;
  bool under_pressure = false;
};

struct GpuReport {
  DeviceId device = kFirstGpu;
  std::string product;
  DriverUsage driver;  // What the pressure watcher saw last.
  AllocatorUsage allocator;
  int64_t out_of_memory = 0;  // Times that the driver has refused what the budget allowed.
};

struct MemoryReport {
  // The figures as if counting had begun at `start`.
  MemoryReport Since(const MemoryReport& start) const;

  // Adds each to the row of its model and device.
  void AddPaging(const std::vector<ModelPaging>& rows);

  std::vector<DeviceMemory> devices;  // By DeviceId.
  std::vector<ModelPaging> models;
  std::array<CacheStats, kCacheNames.size()> caches;
  std::map<DeviceId, DeviceUpkeep> upkeep;  // Of the host and the GPUs.
  std::vector<GpuReport> gpus;
  int64_t gc_threshold = 0;
  HostReport host;
  std::vector<MemorySample> history;  // The oldest first.

  int64_t conversations = 0;
  int64_t steps = 0;
  int64_t batched_jobs = 0;  // Summed over the steps.
  int64_t preemptions = 0;

  int64_t resident_bytes = 0;  // The kernel's figures for the process.
  int64_t peak_resident_bytes = 0;
};

}  // namespace ballast
