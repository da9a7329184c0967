#pragma once

#include <ATen/core/Tensor.h>

#include "core/kernels/block_types.h"

namespace ballast {

// What DecodeBlocks() gives, on any device. `blocks` is bytes, [block][byte], and the result is f32,
// [block][value]. Its temporaries take under 4 bytes for each value, so that the estimator's 10 also cover
// the result and a copy in 16 bits.
at::Tensor DecodeBlockTensor(BlockType type, const at::Tensor& blocks);

}  // namespace ballast
