#pragma once

#include <cstdint>

#include "core/nn/network.h"
#include "core/nn/step_size.h"

namespace ballast {

// The arena that a step of that shape needs on CpuOps, apart from its adapters. It is found by running the
// network on DryOps, so it holds for any list of layers.
int64_t CpuArenaBytes(const Network& network, const StepShape& step);

}  // namespace ballast
