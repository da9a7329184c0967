#pragma once

#include <cstdint>
#include <functional>

#include "core/base/bf16_products.h"
#include "core/kernels/rows.h"
#include "core/nn/activation.h"
#include "core/nn/experts.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Ops::Mix() on the CPU. A token's bits depend neither on which experts are resident, nor on the threads, nor
// on how many pieces of kStepTokens its step has.
Activation MixOnCpu(WeightStore& weights, const ExpertsSpec& spec, const Rows& x, const Rows& scores,
                    const std::function<bool()>& abandoned, Bf16Products bf16);

// What that takes for so many tokens, beside its result.
int64_t CpuMixFloats(const ExpertsSpec& spec, int64_t tokens);

}  // namespace ballast
