#pragma once

#include <vector>

#include "core/base/device_choice.h"
#include "core/device/accelerator.h"

namespace ballast {

// Opens the GPUs that `choice` admits, with ids from kFirstGpu on, and passes over those that cannot be used.
OpenedGpus OpenAccelerators(const DeviceChoice& choice);

}  // namespace ballast
