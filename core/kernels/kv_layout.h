#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/kv_type.h"

namespace ballast {

inline constexpr int64_t kBlockTokens = 32;

// In int8, one head's key or value for one token is rotated, divided by a scale of its own, and rounded. So
// its bits depend on no other token. The rotation is Hadamard's, which shares a few very large channels out
// among all of them; otherwise those would set the scale, and leave the rest only a few levels. It keeps dot
// products and is its own inverse, so attention rotates its queries and its results, and reads the state as
// it lies.
//
// The scale is the largest magnitude over this, as a bf16. However that rounds, no quotient passes 127.
inline constexpr float kKvLevels = 126.5F;
inline constexpr float kLeastKvScale = 1e-10F;  // For zeros. Its products with weights are not denormal.

// The layout of one layer's attention state for kBlockTokens tokens. For each head in turn come its keys as
// [head_size][token], so that scores vectorize over tokens, its values as [token][padded_head_size], and in
// int8 their scales as [keys, values][token]. Unwritten elements are zero.
struct KvLayout {
  int64_t heads = 0;
  int64_t head_size = 0;
  KvType type = KvType::kF32;

  int64_t padded_head_size() const { return RoundUp(head_size, 16); }
  int64_t key_elements() const { return head_size * kBlockTokens; }
  int64_t value_elements() const { return kBlockTokens * padded_head_size(); }
  // The room that one scale takes.
  int64_t scale_elements() const { return type == KvType::kInt8 ? SizeOf(DType::kBF16) : 0; }
  int64_t head_elements() const {
    return key_elements() + value_elements() + 2 * kBlockTokens * scale_elements();
  }
  int64_t block_bytes() const { return heads * head_elements() * SizeOf(type); }
  // A head is rotated in runs of the largest power of two that divides it.
  int64_t rotated_run() const { return head_size & -head_size; }

  // On a GPU it is [token][keys, values][head][gpu_head_elements], so that blocks laid end to end are what
  // fused attention reads. In int8 each head ends with its scale.
  int64_t gpu_head_size() const { return RoundUp(head_size, 8); }
  int64_t gpu_head_elements() const { return gpu_head_size() + scale_elements(); }
  int64_t gpu_block_bytes() const { return kBlockTokens * 2 * heads * gpu_head_elements() * SizeOf(type); }
};

}  // namespace ballast
