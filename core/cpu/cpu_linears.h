#pragma once

#include <span>

#include "core/base/bf16_products.h"
#include "core/kernels/rows.h"
#include "core/nn/adapted_rows.h"
#include "core/weights/weight_store.h"

namespace ballast {

// ys[i] = x * weights + bias for whole linear layers of one input, with their adapters. They share what is
// made of that input, and those that are in memory run in one parallel region. The bits are the same as if
// each were streamed by itself. It lets other steps pass, so call it with no weight pinned.
//
// With kLeastTokensToPack or more, one packed or rounded copy of x is alive at a time. With fewer, there may
// be a rounded one for each layer.
void MultiplyOnCpu(WeightStore& weights, std::span<const LinearSpec> linears, const Rows& x,
                   std::span<const Rows> ys, const LinearOptions& options, Bf16Products bf16);

}  // namespace ballast
