#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/dtype.h"
#include "core/kernels/rows.h"

namespace ballast {

// y += x * weights, in f32, with the weights read where they lie, at any alignment.
struct Product {
  Rows x;
  Rows y;
  const std::byte* weights = nullptr;  // [y.width, x.width], or the reverse if input_major.
  DType dtype = DType::kF32;
  bool input_major = false;
  bool overwrite = false;  // y = rather than y +=.
};

// From this many tokens on, packing them and multiplying in tiles beats streaming the weights.
inline constexpr int64_t kLeastTokensToPack = 16;

// For a few tokens, where memory bandwidth is the limit.
void MultiplyStreaming(const Product& product);

// The input of MultiplyPacked(): tiles of tokens, each [inputs][tokens of the tile].
struct PackedInput {
  static int64_t Floats(const Rows& x);

  // Packs `x` into `storage`, which has Floats(x) on a 64-byte boundary. If `in_two`, each two inputs become
  // a pair of their leading bf16 and a pair of what is left, which keeps 16 bits of each: 8 would miss the
  // parity tolerance. That is for bf16, output-major weights, an even width and UsesAmx().
  PackedInput(const Rows& x, float* storage, bool in_two = false);

  const float* data;
  int64_t inputs;
  bool split;
};

// For many tokens, where arithmetic is the limit. `product.x` is the packed rows' columns from `first_input`.
void MultiplyPacked(const Product& product, const PackedInput& packed, int64_t first_input);

}  // namespace ballast
