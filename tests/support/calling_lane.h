#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/scheduler/lane.h"

namespace ballast {

// A lane for tests of the scheduler, whose jobs do their work as a step is planned.
template <typename Member>
class CallingLane final : public LaneOf<Member> {
 public:
  Lane::Planned Plan(std::span<Job* const> ready, const std::atomic<bool>& stopping) override {
    if (!work(this->MembersAmong(ready))) return {};
    return {.step = &step_.emplace(stopping)};
  }
  void Commit() override { step_.reset(); }
  int time_weight() const override { return weight; }

  std::function<bool(const std::vector<Member*>&)> work;  // False if none of the jobs could run.
  int weight = 1;

 private:
  struct EmptyStep final : PlannedStep {
    using PlannedStep::PlannedStep;
    void Compute() override {}
  };

  std::optional<EmptyStep> step_;
};

}  // namespace ballast
