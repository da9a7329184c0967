#pragma once

#include <vector>

#include "core/base/device_choice.h"
#include "core/device/accelerator.h"

namespace ballast {

// Opens the GPUs that `choice` admits, with ids from kFirstGpu on. With `auto`, those that cannot be used are
// passed over, and the log says why; with a kind or a number, that throws kFailedPrecondition.
std::vector<std::unique_ptr<Accelerator>> OpenAccelerators(const DeviceChoice& choice);

}  // namespace ballast
