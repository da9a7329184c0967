#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/scheduler/lane.h"

namespace ballast {

// A lane for tests of the scheduler, whose jobs do their work as a step is planned. The step itself
// calls `compute`, on its device's worker.
template <typename Member>
class CallingLane final : public LaneOf<Member> {
 public:
  DeviceId device() const override { return place; }
  int64_t CostOfNext(std::span<Job* const> /*ready*/) const override { return cost; }
  Lane::Planned Plan(std::span<Job* const> ready, const Lane::Turn& turn) override {
    if (!work(this->MembersAmong(ready))) return {};
    return {.step = &step_.emplace(turn.stopping, compute), .cost = cost};
  }
  void Commit() override { step_.reset(); }
  int time_weight() const override { return weight; }

  std::function<bool(const std::vector<Member*>&)> work;  // False if none of the jobs could run.
  std::function<void()> compute = [] {};
  int weight = 1;
  int64_t cost = 1;
  DeviceId place = kHost;

 private:
  struct CallingStep final : PlannedStep {
    CallingStep(const std::atomic<bool>& stopping, std::function<void()> call)
        : PlannedStep(stopping), body(std::move(call)) {}
    void Compute() override { body(); }

    std::function<void()> body;
  };

  std::optional<CallingStep> step_;
};

}  // namespace ballast
