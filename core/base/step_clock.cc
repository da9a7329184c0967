#include "core/base/step_clock.h"

#include <utility>

namespace ballast {
namespace {

thread_local StepClock* running_clock = nullptr;

}  // namespace

StepClock::Run::Run(StepClock& clock) : paused_(std::exchange(running_clock, &clock)) {
  clock.Switch(Use::kComputing);
}

StepClock::Run::~Run() { std::exchange(running_clock, paused_)->Switch(Use::kNone); }

StepClock::Interval::Interval(Use use) {
  if (running_clock == nullptr || running_clock->use_ != Use::kComputing) return;
  clock_ = running_clock;
  clock_->Switch(use);
}

StepClock::Interval::~Interval() {
  if (clock_ != nullptr) clock_->Switch(Use::kComputing);
}

void StepClock::Switch(Use use) {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  spent_[static_cast<size_t>(use_)] += now - since_;
  since_ = now;
  use_ = use;
}

StepClock::Times StepClock::Read() const {
  const std::scoped_lock lock(mutex_);
  auto spent = spent_;
  spent[static_cast<size_t>(use_)] += Clock::now() - since_;
  return {spent[static_cast<size_t>(Use::kComputing)], spent[static_cast<size_t>(Use::kPaging)]};
}

}  // namespace ballast
