#pragma once

#include "core/nn/backend.h"

namespace ballast {

// Backend::RoomFor() of the CPU, which the estimator asks without having a backend.
StepRoom CpuStepRoom(const PlacedNetwork& placed, const StepSize& size);

}  // namespace ballast
