#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

#include "core/nn/experts.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Ops::Mix() on a GPU. It waits for the scores, since the host decides which experts to bring up.
at::Tensor MixOnGpu(WeightStore& weights, const ExpertsSpec& spec, const at::Tensor& x,
                    const at::Tensor& scores, const std::function<bool()>& abandoned);

// From the outputs of experts' first matrix to the inputs of their second. It spoils `both`.
at::Tensor ActivateExperts(const ExpertsSpec& spec, const at::Tensor& both);

// Writes one expert's bias for one of its matrices, which has one.
void ReadExpertBias(WeightStore& weights, const ExpertsSpec& spec, ExpertMatrix matrix, int32_t expert,
                    float* bias);

}  // namespace ballast
