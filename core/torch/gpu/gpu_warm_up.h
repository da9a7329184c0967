#pragma once

#include "core/device/accelerator.h"

namespace ballast {

// Chooses how LibTorch computes on every GPU: whether f32 products and convolutions may use TF32, and which
// kernels attend.
void ConfigureGpuKernels(bool tf32);

// Runs every kind of kernel in every type, so that the driver has loaded them, and the libraries have taken
// their workspaces, before the runtime is measured.
void WarmUp(Accelerator& gpu);

}  // namespace ballast
