#pragma once

#include "core/base/kv_type.h"
#include "core/torch/gpu/check_bench.h"

namespace ballast {

// The checks of attention and of the recurrent layers. Each runs two sequences for two steps, so that the
// second step reads the state that the first has left.

void CheckHeads(CheckBench& bench);
// It needs that kernel too.
void CheckAttention(CheckBench& bench, KvType type);
// It leaves flash attention untrusted.
void CheckFlashAttention(CheckBench& bench);
void CheckConvolution(CheckBench& bench);
void CheckScan(CheckBench& bench);
void CheckDeltaRule(CheckBench& bench);

}  // namespace ballast
