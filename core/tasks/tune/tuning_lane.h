#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "core/base/arithmetic.h"
#include "core/scheduler/lane.h"
#include "core/tasks/tune/trainer.h"

namespace ballast {

// The lane of one tuning job, which shares its steps with no other. A step of the lane is a moment's work of
// the trainer, and many of them make a step of the optimizer.
class TuningLane final : public Lane {
 public:
  // Told of the optimizer's step that has ended, if one has, and of a failure.
  using Listener = std::function<void(const std::optional<TuningStep>&, const std::optional<Error>&)>;

  // The arguments outlive it. Work is abandoned once the caller has cancelled, or tuning has `ended`.
  TuningLane(Trainer& trainer, const Caller& caller, const std::atomic<bool>& ended, Listener listener);
  ~TuningLane() override;

  DeviceId device() const override { return trainer_.device(); }
  // Nobody waits for a step of tuning, so it passes none, and any other may pass it.
  int64_t CostOfNext(std::span<Job* const> /*ready*/) const override { return kSaturated; }
  Planned Plan(std::span<Job* const> ready, const Turn& turn) override;
  void Commit() override;
  // So that requests which somebody waits for come first.
  int time_weight() const override { return 4; }

 private:
  class Step;

  Trainer& trainer_;
  const Caller& caller_;
  const std::atomic<bool>& ended_;
  const Listener listener_;
  std::unique_ptr<Step> step_;
};

}  // namespace ballast
