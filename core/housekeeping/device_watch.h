#pragma once

#include <mutex>
#include <optional>

#include "core/housekeeping/housekeeping_options.h"
#include "core/housekeeping/memory_report.h"
#include "core/memory/pressure.h"
#include "core/memory/runtime_charge.h"
#include "core/weights/gpus.h"

namespace ballast {

// What is measured of one device, the host or a GPU: its runtime, its garbage, and others' use of it. Only
// the scheduler's thread uses it; AddToReport() is the exception.
class DeviceWatch {
 public:
  virtual ~DeviceWatch() = default;

  DeviceId id() const { return gauge_.device; }
  // Call it after a warm-up. Returns what the runtime is charged.
  int64_t MeasureRuntime();
  // Before or after the runtime is measured. Throws kNoRoom if it does not fit.
  void SetHeadroom(int64_t bytes);
  // Between steps, it follows the runtime and collects garbage that is due.
  void Tend();
  // Something has shown that the last reading no longer holds.
  virtual bool surprised() const { return false; }
  // Takes a reading of others' use.
  virtual void Read() = 0;
  // The most that each cache may take of `room`, unless the options say less.
  virtual int64_t CacheBytes(int64_t room, const std::optional<int64_t>& configured) const = 0;
  virtual void AddToReport(MemoryReport& report) const;

  const Pressure& pressure() const { return pressure_; }
  Collector& collector() { return collector_; }

 protected:
  DeviceWatch(MemoryManager& memory, RuntimeCharge::Gauge gauge, const HousekeepingOptions& options);
  void Update(std::span<const MemoryPool> pools, int64_t own);

  MemoryManager& memory_;
  mutable std::mutex mutex_;  // Guards what reports are made of, here and below.

 private:
  RuntimeCharge::Gauge gauge_;
  std::optional<RuntimeCharge> runtime_;
  Collector collector_;
  Pressure pressure_;
  DeviceUpkeep upkeep_;
};

// It has no headroom until that is set.
std::unique_ptr<DeviceWatch> WatchHost(MemoryManager& memory, const HousekeepingOptions& options);
std::unique_ptr<DeviceWatch> WatchGpu(MemoryManager& memory, Gpu& gpu, const HousekeepingOptions& options);

}  // namespace ballast
