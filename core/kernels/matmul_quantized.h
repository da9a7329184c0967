#pragma once

#include <cstddef>

#include "core/kernels/quantized_tiles.h"
#include "core/kernels/rows.h"

namespace ballast {

// Activations as integers. For int8 weights they are 16 bits with a scale for each token: products are as
// fast as with 8, and a few huge channels do not swamp the rest. For int4 they are 8 bits with a scale for
// each block.
struct QuantizedInput {
  static int64_t Bytes(const Rows& x);

  // Writes `x` to `storage`, which has Bytes(x) on a 64-byte boundary.
  QuantizedInput(const Rows& x, Quantization for_weights, std::byte* storage);

  Quantization quantization;
  std::byte* data;
  int64_t blocks;
  int64_t stride;  // Of tokens, in bytes.
};

// y += x * weights, or y = if `overwrite`, for the tiles that hold y's columns. An output's bits do not
// depend on the threads or the other tokens.
void MultiplyQuantized(const QuantizedInput& x, const std::byte* tiles, const Rows& y, bool overwrite);

}  // namespace ballast
