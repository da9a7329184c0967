#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/base/digest.h"
#include "core/state/activation_cache.h"
#include "core/state/snapshot_plan.h"
#include "core/state/state_pool.h"

namespace ballast {

// A copy to make of a recurrent state during a step, into a resident block.
struct Snapshot {
  int64_t after = 0;  // Tokens of that step.
  size_t group = 0;
  BlockPtr block;
  PlannedSnapshot planned;
};

// One running sequence's use of the prefix cache: it takes from there what it can of its state, and leaves
// its own there. A KV cache leaves each block as it fills, so the cache has those that a window has passed
// for as long as it has room. A recurrent state leaves snapshots: those that
// PlanSnapshots() chooses, and one that follows its progress.
//
// `tokens` are always the sequence's so far, which only ever grow. Only the scheduler's thread uses it.
class PrefixReuse {
 public:
  // Keys are chains of hashes from `root`.
  PrefixReuse(ActivationCache& cache, StatePool::Member& member, const CacheOwner& owner, const Digest& root,
              int64_t prompt_tokens, const MessageEnds& messages);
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
  // How many tokens may follow the state's last before another snapshot could fall due.
  int64_t TokensBeforeSnapshot() const;
  // Tells it of tokens that have been added since then.
  void ExtendKeys(std::span<const int32_t> tokens);
  // Ends a step: leaves its snapshots, and the blocks that are full. The sequence may reach `most_tokens`.
  void Publish(int64_t most_tokens);
  // Ends a step that has failed.
  void DropSnapshots() { snapshots_.clear(); }

  // What `sequences` different prompts of `tokens` leave in a cache of that capacity, beyond the blocks that
  // they hold themselves.
  static int64_t BytesOnlyCached(const StateLayout& layout, int64_t sequences, int64_t tokens,
                                 int64_t step_tokens, int64_t capacity);

 private:
  std::span<const StateGroup> groups() const { return member_.state.layout().groups(); }
  int64_t capacity() const { return cache_.capacity(member_.state.layout().home()); }

  // Of a KV cache's block, or of the snapshot at that block's end.
  Digest KeyOf(size_t group, int64_t index) const { return keys_[index].WithNumbers(group); }
  // In blocks, of up to `most`. It is 0 unless it is longer than the state.
  int64_t LongestHit(int64_t most) const;
  void SkipTo(int64_t blocks);
  // How many of the first `most` blocks the KV caches without a window have. It is 0 if there are none such.
  int64_t SharedBlocks(int64_t most) const;
  // Calls visit(key) for each recurrent group's snapshot after that many blocks.
  void ForEachSnapshot(int64_t blocks, const std::function<void(const Digest&)>& visit) const;
  // Plans the prompt's snapshots, once it is known where it goes on from. Of those that it has skipped, it
  // keeps the ones that it would have planned, and demotes the others.
  void Plan();
  // The blocks after which a step of `count` tokens should mark the sequence's progress; 0 for none.
  int64_t ProgressDue(int64_t count) const;
  void Prepare(const PlannedSnapshot& planned, MemoryManager& memory);
  // Makes the first `blocks` of each KV cache the newest, so that their ends leave before their beginnings.
  void Touch(int64_t blocks);
  ActivationCache::Entry EntryOf(int64_t index, int64_t most_tokens) const;
  bool PublishBlocks(int64_t index, ActivationCache::Entry entry);
  // False if the cache would not take all the KV caches' blocks up to there.
  bool PublishUpTo(int64_t blocks, int64_t most_tokens);

  ActivationCache& cache_;
  StatePool::Member& member_;
  const CacheOwner owner_;
  const Digest root_;
  const int64_t prompt_tokens_;
  const MessageEnds messages_;
  const SnapshotRoom room_;

  std::vector<Digest> keys_;  // Of the tokens up to the end of each full block.
  int64_t published_ = 0;     // Blocks.
  std::optional<Digest> last_published_;

  std::optional<std::vector<PlannedSnapshot>> plan_;  // It is made at the first Skip().
  std::vector<Snapshot> snapshots_;
  int64_t progress_ = 0;  // The blocks before its snapshot that marks progress; 0 for none.
};

}  // namespace ballast
