#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "core/nn/batch.h"
#include "core/torch/gpu/gpu_step.h"

namespace ballast {

// As GpuStep::Download(). But of a row that has a shortlist only that comes to the host, and the row's other
// logits are -infinity there. It spoils the logits on the device.
void DownloadShortlisted(GpuStep& step, const at::Tensor& logits, std::span<const Shortlist> shortlists,
                         float* to);

}  // namespace ballast
