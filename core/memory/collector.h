#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "core/base/counter.h"
#include "core/memory/memory_manager.h"

namespace ballast {

enum class GcReason : uint8_t { kThreshold, kPressure, kManual };
inline constexpr std::array<std::string_view, 3> kGcReasonNames = {"threshold", "pressure", "manual"};

struct GcCount {
  Counter runs;
  Counter released_bytes;
};
using GcCounts = std::array<GcCount, kGcReasonNames.size()>;

// Trims one device's allocators once enough has been freed into them. Only counts() is thread-safe.
class Collector {
 public:
  // `trim` returns the bytes that it gave back.
  Collector(const MemoryManager& memory, DeviceId device, std::function<int64_t()> trim)
      : memory_(memory), device_(device), trim_(std::move(trim)) {}

  // Nothing for a third of the smallest budget, and 0 for never.
  void SetThreshold(std::optional<int64_t> bytes) { threshold_ = bytes; }
  int64_t threshold() const;

  void CollectIfDue();
  void Collect(GcReason reason);
  const GcCounts& counts() const { return counts_; }

 private:
  int64_t Freed() const;

  const MemoryManager& memory_;
  const DeviceId device_;
  std::function<int64_t()> trim_;
  std::optional<int64_t> threshold_;
  int64_t freed_at_last_run_ = 0;
  GcCounts counts_;
};

}  // namespace ballast
