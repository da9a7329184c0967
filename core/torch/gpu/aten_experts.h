#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/nn/experts.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Ops::Mix() on a GPU. It waits for the scores, since the host decides which experts to bring up.
at::Tensor MixOnGpu(WeightStore& weights, const ExpertsSpec& spec, const at::Tensor& x,
                    const at::Tensor& scores, const std::function<bool()>& abandoned);

}  // namespace ballast
