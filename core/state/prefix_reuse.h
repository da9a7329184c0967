#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/digest.h"
#include "core/state/activation_cache.h"
#include "core/state/state_pool.h"

namespace ballast {

// A copy to make of a recurrent state during a step, into a resident block.
struct Snapshot {
  int64_t after = 0;  // Tokens of that step.
  size_t group = 0;
  BlockPtr block;
};

// One running sequence's use of the prefix cache: it takes from there what it can of its state, and leaves
// its own there. A KV cache leaves each block as it fills, so the cache has those that a window has passed
// for as long as it has room. A recurrent state leaves snapshots.
//
// Each call takes the sequence's tokens so far, which only ever grow. Only the scheduler's thread uses it.
class PrefixReuse {
 public:
  // Keys are chains of hashes from `root`.
  PrefixReuse(ActivationCache& cache, StatePool::Member& member, const CacheOwner& owner, const Digest& root,
              int64_t prompt_tokens);
  PrefixReuse(const PrefixReuse&) = delete;
  PrefixReuse& operator=(const PrefixReuse&) = delete;
  ~PrefixReuse();

  // Skips to the end of the longest prefix that every group can serve. The last token is never skipped, since
  // its logits are wanted.
  void Skip(std::span<const int32_t> tokens);

  // Makes blocks for the snapshots that fall due in the next `count` tokens, as far as there is room. They
  // are in order, and last until the step's end.
  std::span<const Snapshot> PrepareSnapshots(std::span<const int32_t> tokens, int64_t count,
                                             MemoryManager& memory);
  // Ends a step: leaves its snapshots, and the blocks that are full. The sequence may reach `most_tokens`.
  void Publish(std::span<const int32_t> tokens, int64_t most_tokens);
  // Ends a step that has failed.
  void DropSnapshots() { snapshots_.clear(); }

  // What `sequences` different prompts of `tokens` leave in a cache of that capacity, beyond the blocks that
  // they hold themselves.
  static int64_t BytesOnlyCached(const StateLayout& layout, int64_t sequences, int64_t tokens,
                                 int64_t step_tokens, int64_t capacity);

 private:
  std::span<const StateGroup> groups() const { return member_.state.layout().groups(); }
  int64_t capacity() const { return cache_.capacity(member_.state.layout().home()); }

  void ExtendKeys(std::span<const int32_t> tokens);
  // Of a KV cache's block, or of the snapshot at that block's end.
  Digest KeyOf(size_t group, int64_t index) const { return keys_[index].WithNumbers(group); }
  // In blocks, of up to `most`. It is 0 unless it is longer than the state.
  int64_t LongestHit(int64_t most) const;
  void SkipTo(int64_t blocks);
  // Makes the first `blocks` of each KV cache the newest, so that their ends leave before their beginnings.
  void Touch(int64_t blocks);
  bool PublishBlocks(int64_t index, ActivationCache::Entry entry);

  ActivationCache& cache_;
  StatePool::Member& member_;
  const CacheOwner owner_;
  const Digest root_;
  const int64_t prompt_tokens_;

  std::vector<Digest> keys_;  // Of the tokens up to the end of each full block.
  int64_t published_ = 0;     // Blocks.
  std::optional<Digest> last_published_;

  std::vector<int64_t> snapshot_ends_;  // After how many blocks a recurrent state is worth keeping, in order.
  std::vector<Snapshot> snapshots_;
  int64_t step_start_ = 0;
};

}  // namespace ballast
