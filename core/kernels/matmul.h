#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/dtype.h"
#include "core/kernels/rows.h"

namespace ballast {

// y += x * weights, in f32, with the weights read where they lie, at any alignment.
struct Product {
  // The same product of bf16, output-major weights, with x as RoundToPairs() wrote it. A pair is as large as
  // a float, so the kernels move it as one, and only multiply it differently. It needs CanPairBf16().
  Product Paired(const Rows& pairs) const { return {pairs, y, weights, DType::kF32, false, overwrite, true}; }

  Rows x;
  Rows y;
  const std::byte* weights = nullptr;  // [y.width, x.width], or the reverse if input_major.
  DType dtype = DType::kF32;
  bool input_major = false;
  bool overwrite = false;  // y = rather than y +=.
  bool paired = false;
};

// With fewer tokens, memory is the limit even in f32.
inline constexpr int64_t kLeastTokensToPair = 4;

// Rounds `x`, whose width is even, to bf16. `pairs` is half as wide.
void RoundToPairs(const Rows& x, const Rows& pairs);

// From this many tokens on, packing them and multiplying in tiles beats streaming the weights.
inline constexpr int64_t kLeastTokensToPack = 16;

// For a few tokens, where memory bandwidth is the limit.
void MultiplyStreaming(const Product& product);

// The input of MultiplyPacked(): tiles of tokens, each [inputs][tokens of the tile].
struct PackedInput {
  static int64_t Floats(const Rows& x);

  // Packs `x` into `storage`, which has Floats(x) on a 64-byte boundary.
  PackedInput(const Rows& x, float* storage);

  const float* data;
  int64_t inputs;
};

// For many tokens, where arithmetic is the limit. `product.x` is the packed rows' columns from `first_input`.
void MultiplyPacked(const Product& product, const PackedInput& packed, int64_t first_input);

}  // namespace ballast
