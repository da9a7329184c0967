#pragma once

#include <memory>
#include <optional>

#include "core/base/units.h"
#include "core/scheduler/caller.h"

namespace ballast {

// The same caller, whose job ends with kDeadlineExceeded once the deadline, if there is one, has passed.
// Unlike gRPC's deadline it ends one request, and leaves the others of its stream alone.
std::shared_ptr<Caller> WithDeadline(std::shared_ptr<Caller> caller,
                                     std::optional<Clock::time_point> deadline);

}  // namespace ballast
