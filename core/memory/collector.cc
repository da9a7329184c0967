#include "core/memory/collector.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/base/units.h"

namespace ballast {

int64_t Collector::threshold() const {
  if (threshold_) return *threshold_;
  std::vector<DeviceMemory> devices = memory_.SnapshotAll();
  if (devices.size() > kDisk) devices.erase(devices.begin() + kDisk);
  return std::ranges::min(devices, {}, [](const DeviceMemory& device) { return device.budget.bytes; })
             .budget.bytes /
         3;
}

// Weights never rest in an allocator: they go straight back to the kernel or the driver.
int64_t Collector::Freed() const {
  const Ledger ledger = memory_.Snapshot(device_).ledger;
  return ledger.total().freed - ledger.of(Purpose::kWeights).freed;
}

void Collector::CollectIfDue() {
  const int64_t due = threshold();
  if (due > 0 && Freed() - freed_at_last_run_ >= due) Collect(GcReason::kThreshold);
}

void Collector::Collect(GcReason reason) {
  freed_at_last_run_ = Freed();
  const int64_t released = trim_();
  GcCount& count = counts_[static_cast<size_t>(reason)];
  ++count.runs;
  count.released_bytes += released;
  Log(LogLevel::kDebug, "GC ({}) released {}", kGcReasonNames[static_cast<size_t>(reason)],
      FormatBytes(released));
}

}  // namespace ballast
