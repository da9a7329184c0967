#pragma once

#include "core/memory/memory_manager.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// Runs each of Ballast's kernels beside the ATen path that it stands in for, on this GPU, and trusts those
// that agree. Each of the others gets a line in the log. That also loads every kernel before the runtime is
// measured. Throws kFailedPrecondition if a kernel ends the GPU.
void CheckKernels(GpuTools& tools, MemoryManager& memory);

}  // namespace ballast
