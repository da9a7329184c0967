#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/memory/reservation.h"

namespace ballast {

// One model's paging on one device, summed over every time it has been open.
struct PagingCounters {
  std::atomic<int64_t> paged_in = 0;
  std::atomic<int64_t> evicted = 0;
  // Each routed expert counts once in each step, and only on the device that computes with it.
  std::atomic<int64_t> expert_hits = 0;
  std::atomic<int64_t> expert_misses = 0;
  std::atomic<int64_t> expert_paged_in = 0;  // The bytes of those misses.
};

struct ModelPaging {
  std::string model;
  DeviceId device = kHost;
  int64_t resident = 0;
  int64_t paged_in = 0;
  int64_t evicted = 0;
  int64_t expert_hits = 0;
  int64_t expert_misses = 0;
  int64_t expert_paged_in = 0;
  int64_t experts = 0;  // Of all its layers, while it is open on this device.
  int64_t resident_experts = 0;
};

// Counters by model. Not thread-safe.
class PagingTable {
 public:
  // Models past this many share the counters of kOtherModels, which bounds the metrics' series.
  static constexpr size_t kMostModels = 256;
  static constexpr std::string_view kOtherModels = "(other)";

  std::shared_ptr<PagingCounters> Of(const std::string& model);
  const auto& all() const { return counters_; }

 private:
  std::map<std::string, std::shared_ptr<PagingCounters>, std::less<>> counters_;
};

}  // namespace ballast
