#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "core/nn/experts.h"
#include "core/torch/gpu/gpu_step.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Whether trusted kernels can do all that MixInKernels() needs.
bool HasExpertKernels(const GpuStep& step, const WeightStore& weights, const ExpertsSpec& spec);

// Ops::Mix(). It waits for the scores, since the host decides which experts to bring up. All the experts that
// the GPU has share one launch for each of their two matrices, and each absent one follows as it arrives. A
// pick's bits depend on no other pick. The step must not defer.
at::Tensor MixInKernels(GpuStep& step, WeightStore& weights, const ExpertsSpec& spec, const at::Tensor& x,
                        const at::Tensor& scores, const std::function<bool()>& abandoned);

// Its two other kernels. The first is ActivateExperts().
void LaunchExpertGate(GpuStep& step, const ExpertsSpec& spec, const at::Tensor& both, const at::Tensor& to);

struct ExpertSums {
  at::Tensor sums;    // For each token.
  at::Tensor faults;  // Bytes, with an int32 for each pick, which is 0 if its result is finite.
};
// Each pick has a row of the `results`, and a weight.
ExpertSums LaunchExpertSum(GpuStep& step, const at::Tensor& results, const std::vector<int32_t>& rows,
                           const std::vector<float>& weights, int64_t per_token);

}  // namespace ballast
