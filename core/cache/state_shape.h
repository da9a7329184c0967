#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/device/accelerator.h"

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

// A model's state as storage sees it: blocks, each with a slab for every layer. Attention has a block for
// each kBlockTokens tokens; a recurrent model has one, which changes with every token.
struct StateShape {
  int64_t layers = 0;
  int64_t slab_bytes = 0;
  int64_t window = 0;  // The most tokens that any layer sees; 0 for all.
  bool recurrent = false;
  Accelerator* gpu = nullptr;  // Where the model runs; null for the CPU.

  DeviceId home() const { return gpu == nullptr ? kHost : gpu->id(); }

  int64_t block_bytes() const { return layers * slab_bytes; }
  // What a block takes on a device, by default its home, and what it takes on the heap wherever it is.
  int64_t block_charge(DeviceId device) const;
  int64_t block_charge() const { return block_charge(home()); }
  int64_t bookkeeping_bytes() const { return (gpu == nullptr ? 384 : 1280) + 8 * layers; }
  // The most blocks that a sequence holds on its way to `tokens`, in steps of up to `step_tokens`.
  int64_t PeakBlocks(int64_t tokens, int64_t step_tokens) const;
  // How many spilled slabs a step reads at a time.
  int64_t staged_slabs() const;
};

}  // namespace ballast
