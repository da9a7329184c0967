#include "core/scheduler/joint_caller.h"

namespace ballast {

void JointCaller::Finish(std::optional<Error> error) {
  {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = std::move(error);
    failed_ = failure_.has_value();
    if (--left_ > 0) return;
  }
  try {
    if (!failure_) done_();
  } catch (...) {
    failure_ = CurrentError();
  }
  whole_->Finish(std::move(failure_));
}

}  // namespace ballast
