#include "core/scheduler/lane.h"

namespace ballast {

void PlannedStep::Run() {
  try {
    Compute();
  } catch (...) {
    failure_ = stopping_ ? StoppingError() : CurrentError();
  }
  ended_ = true;
}

bool PlannedStep::Abandoned() const { return stopping_ || std::ranges::all_of(callers_, &Caller::Cancelled); }

}  // namespace ballast
