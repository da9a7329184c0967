#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/memory/memory_manager.h"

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
};

// One sequence's attention state, in reference-counted blocks that never change once they are full.
// Not thread-safe.
class KvState {
 public:
  // `windows` has, for each layer, how many tokens a query sees, itself included, or 0 for all.
  KvState(MemoryManager& memory, KvLayout layout, std::vector<int64_t> windows);

  // The most that a sequence holds on its way to `tokens`, in steps of up to `step_tokens`.
  static int64_t PeakBytes(const KvLayout& layout, std::span<const int64_t> windows, int64_t tokens,
                           int64_t step_tokens);

  // Makes room for `tokens` more, and frees the blocks that none of them can see. The caller's commitment
  // covers the charge.
  void Extend(int64_t tokens);

  const KvLayout& layout() const { return layout_; }
  int64_t size() const { return size_; }

  // A layer's blocks by position / kBlockTokens; null for those that have left its window.
  std::span<std::byte* const> blocks(int64_t layer) const { return layers_[layer].data; }

 private:
  struct Block;
  struct Layer {
    int64_t window = 0;
    int64_t first_live = 0;
    std::vector<std::shared_ptr<Block>> owners;
    std::vector<std::byte*> data;
  };

  MemoryManager& memory_;
  KvLayout layout_;
  std::vector<Layer> layers_;
  int64_t size_ = 0;
};

}  // namespace ballast
