#pragma once

#include "core/formats/encoding.h"
#include "core/torch/gpu/check_bench.h"

namespace ballast {

// The checks of the kernels that have no state. Their sizes fill no block evenly.

void CheckProduct(CheckBench& bench, const Encoding& encoding);
void CheckExpansion(CheckBench& bench, const Encoding& encoding);
void CheckNorm(CheckBench& bench);
void CheckElementwise(CheckBench& bench);
void CheckSelection(CheckBench& bench);
void CheckExpertGate(CheckBench& bench);
void CheckExpertSum(CheckBench& bench);
void CheckShortlist(CheckBench& bench);
// Its bench defers, and it needs the elementwise kernel.
void CheckGraphs(CheckBench& bench);

}  // namespace ballast
