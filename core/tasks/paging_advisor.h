#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "core/catalog/model.h"
#include "core/estimate/tuning_room.h"
#include "core/estimate/workload.h"
#include "core/scheduler/caller.h"

namespace ballast {

// Finds the budget that would end a request's paging, by the estimator's sums. Only the scheduler's thread
// uses it.
class PagingAdvisor {
 public:
  // `cached_bytes` is what the caches hold on the host, which never gives way to weights.
  PagingAdvisor(std::function<Deployment(const ModelDescription&)> deployment,
                std::function<int64_t()> cached_bytes)
      : deployment_(std::move(deployment)), cached_bytes_(std::move(cached_bytes)) {}

  // Call it after a step. If paging dominates the caller's request, its trace gets the advice.
  void Review(const Caller& caller, const Model& model, const Workload& workload,
              const std::optional<TuningShape>& tuning = std::nullopt);

 private:
  // A model's name, a batch, a length, and the parameters that are tuned.
  using Question = std::tuple<std::string, std::optional<int64_t>, std::optional<int64_t>, int64_t>;

  const std::function<Deployment(const ModelDescription&)> deployment_;
  const std::function<int64_t()> cached_bytes_;
  // The sums take milliseconds, so they are kept for a while.
  std::map<Question, std::optional<int64_t>> budgets_;
  Clock::time_point expiry_;
};

}  // namespace ballast
