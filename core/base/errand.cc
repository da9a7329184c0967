#include "core/base/errand.h"

#include <utility>

namespace ballast {

Errand::Errand(Worker& worker, std::function<void()> work) : work_(std::move(work)) {
  worker.Post([this, phase = phase_] {
    if (Phase queued = Phase::kQueued; !phase->compare_exchange_strong(queued, Phase::kRunning)) return;
    try {
      work_();
    } catch (...) {
      failure_ = CurrentError();
    }
    *phase = Phase::kEnded;
    phase->notify_one();
  });
}

Errand::~Errand() {
  Withdraw();
  phase_->wait(Phase::kRunning);
}

void Errand::Withdraw() {
  if (Phase queued = Phase::kQueued; phase_->compare_exchange_strong(queued, Phase::kEnded))
    failure_ = CancelledError();
}

void Errand::ThrowIfFailed() const {
  if (failure_) throw Error(*failure_);
}

}  // namespace ballast
