#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"

namespace ballast {

inline constexpr int64_t kBlockTokens = 32;

// The layout of one layer's attention state for kBlockTokens tokens. For each head in turn come its keys as
// [head_size][token], so that scores vectorize over tokens, and its values as [token][padded_head_size].
// Unwritten elements are zero.
struct KvLayout {
  int64_t heads = 0;
  int64_t head_size = 0;
  DType dtype = DType::kF32;

  int64_t padded_head_size() const { return RoundUp(head_size, 16); }
  int64_t key_elements() const { return head_size * kBlockTokens; }
  int64_t head_elements() const { return key_elements() + kBlockTokens * padded_head_size(); }
  int64_t block_bytes() const { return heads * head_elements() * SizeOf(dtype); }

  // On a GPU it is [token][keys, values][head][gpu_head_size], so that blocks laid end to end are what fused
  // attention reads.
  int64_t gpu_head_size() const { return RoundUp(head_size, 8); }
  int64_t gpu_block_bytes() const { return kBlockTokens * 2 * heads * gpu_head_size() * SizeOf(dtype); }
};

}  // namespace ballast
