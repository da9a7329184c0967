#pragma once

#include <memory>

#include "core/device/kernel_launcher.h"

namespace ballast {

// Only the CUDA build has it. It launches on the default stream of the calling thread's device. A failure
// goes to `fail`, which throws, with its cudaError_t.
std::unique_ptr<KernelLauncher> MakeCudaLauncher(void (*fail)(int error));

}  // namespace ballast
