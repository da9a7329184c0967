#include "core/scheduler/lane.h"

namespace ballast {

void PlannedStep::Run() {
  for (const Caller* caller : callers_) caller->trace().EnterStep(clock_);
  try {
    const StepClock::Run run(clock_);
    Compute();
  } catch (...) {
    failure_ = stopping_ ? StoppingError() : CurrentError();
  }
  for (const Caller* caller : callers_) caller->trace().LeaveStep(clock_);
  ended_ = true;
}

Clock::duration PlannedStep::Elapsed() const {
  const StepClock::Times times = clock_.Read();
  return times.computing + times.paging;
}

bool PlannedStep::Abandoned() const { return stopping_ || std::ranges::all_of(callers_, &Caller::Cancelled); }

}  // namespace ballast
