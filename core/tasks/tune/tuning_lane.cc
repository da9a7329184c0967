#include "core/tasks/tune/tuning_lane.h"

#include <utility>

namespace ballast {

// It has the trainer to itself until it is committed.
class TuningLane::Step final : public PlannedStep {
 public:
  Step(Trainer& trainer, const std::atomic<bool>& ended) : PlannedStep(ended), trainer_(trainer) {}

  const std::optional<TuningStep>& result() const { return result_; }

 private:
  void Compute() override {
    result_ = trainer_.Work([this] { return Abandoned(); });
  }

  Trainer& trainer_;
  std::optional<TuningStep> result_;
};

TuningLane::TuningLane(Trainer& trainer, const Caller& caller, const std::atomic<bool>& ended,
                       Listener listener)
    : trainer_(trainer), caller_(caller), ended_(ended), listener_(std::move(listener)) {}

TuningLane::~TuningLane() = default;

// Tuning is ended before the scheduler stops, so that its jobs can write their checkpoints.
Lane::Planned TuningLane::Plan(std::span<Job* const> /*ready*/, const Turn& /*turn*/) {
  step_ = std::make_unique<Step>(trainer_, ended_);
  step_->AddCaller(caller_);
  return {.step = step_.get(), .cost = kSaturated};
}

void TuningLane::Commit() {
  try {
    listener_(step_->result(), step_->failure());
  } catch (...) {
    listener_(std::nullopt, CurrentError());
  }
  step_ = nullptr;
}

}  // namespace ballast
