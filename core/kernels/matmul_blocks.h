#pragma once

#include <cstddef>
#include <cstdint>

#include "core/kernels/block_types.h"
#include "core/kernels/rows.h"

namespace ballast {

// Whether MultiplyBlocks() takes it. Any other type is multiplied by MultiplyDecoded().
bool HasIntegerKernel(BlockType type);

// Activations as 8-bit integers, with a scale for every 32.
struct BlockInput {
  static int64_t Bytes(const Rows& x);

  // Writes `x` to `storage`, which has Bytes(x) on a 64-byte boundary.
  BlockInput(const Rows& x, BlockType for_weights, std::byte* storage);

  BlockType type;
  std::byte* data;
  int64_t width;
};

// y += x * weights, or y = if `overwrite`. `weights` has a line of blocks for each of y's columns, and is
// read where it lies. The kernel that `streams` takes any number of tokens, and the other kLeastTokensToPack
// or more. With either, an output's bits do not depend on the threads or the other tokens.
void MultiplyBlocks(const BlockInput& x, const std::byte* weights, const Rows& y, bool overwrite,
                    bool streams);

}  // namespace ballast
