#include "core/tasks/errand_job.h"

#include <utility>

#include "core/base/errand.h"

namespace ballast {
namespace {

class ErrandJob final : public Job {
 public:
  ErrandJob(ErrandThread& thread, ErrandPlan plan) : thread_(thread), plan_(std::move(plan)) {}

  Admission Start(bool /*its_turn*/) override {
    if (!errand_) return Begin();
    if (!errand_->ended()) return Admission::kPreparing;
    thread_.taken = false;
    std::exchange(errand_, nullptr)->ThrowIfFailed();
    return Admission::kStarted;
  }

  Progress Advance() override { return Progress::kDone; }
  // It has taken effect.
  bool cancellable() const override { return false; }

 private:
  Admission Begin() {
    if (thread_.taken) return Admission::kAwaitsOthers;
    std::function<void()> work = plan_();
    if (!work) return Admission::kAwaitsLoad;
    errand_ = std::make_unique<Errand>(thread_.worker, std::move(work));
    thread_.taken = true;
    return Admission::kPreparing;
  }

  ErrandThread& thread_;
  ErrandPlan plan_;
  std::unique_ptr<Errand> errand_;
};

}  // namespace

std::unique_ptr<Job> MakeErrandJob(ErrandThread& thread, ErrandPlan plan) {
  return std::make_unique<ErrandJob>(thread, std::move(plan));
}

}  // namespace ballast
