#pragma once

#include "core/nn/backend.h"

namespace ballast {

// Backend::RoomFor() of a GPU whose attention computes in that type, which the estimator asks without having
// one.
StepRoom GpuStepRoom(const PlacedNetwork& placed, const StepSize& size, DeviceId gpu, DType attention);

}  // namespace ballast
