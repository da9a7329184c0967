#include "core/scheduler/lane.h"

namespace ballast {

void PlannedStep::Run() {
  StepClock clock;
  for (const Caller* caller : callers_) caller->trace().EnterStep(clock);
  try {
    const StepClock::Run run(clock);
    Compute();
  } catch (...) {
    failure_ = stopping_ ? StoppingError() : CurrentError();
  }
  for (const Caller* caller : callers_) caller->trace().LeaveStep(clock);
  ended_ = true;
}

bool PlannedStep::Abandoned() const { return stopping_ || std::ranges::all_of(callers_, &Caller::Cancelled); }

}  // namespace ballast
