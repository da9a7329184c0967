#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/tasks/jobs.h"

namespace ballast {

// The tokens of a running generation and the model's state for them. It takes what it can of that state from
// the activation cache, and leaves its own there.
class Sequence {
 public:
  // It grows to at most `most_tokens`, holding up to `peak_blocks`. Its cache keys start from `root`.
  Sequence(const JobServices& services, const Model& model, const Digest& root,
           std::span<const TokenId> prompt, int64_t most_tokens, int64_t peak_blocks);
  ~Sequence();

  // Raises those two limits, as StatePool::Member::Extend() does.
  bool Extend(int64_t most_tokens, int64_t peak_blocks, const std::function<void()>& commit,
              const std::function<void()>& undo);

  // Starts from a conversation's state, which covers the first tokens of the prompt.
  void Resume(SequenceState state);

  std::span<const TokenId> tokens() const { return tokens_; }
  void Append(TokenId token) { tokens_.push_back(token); }
  // The tokens that its state does not cover.
  int64_t pending() const { return std::ssize(tokens_) - member_.state.size(); }
  // Those of the prompt that it has not had to compute.
  int64_t cached_tokens() const { return cached_tokens_; }

  // Skips as many pending tokens as the cache has, but never the last, whose logits are wanted.
  void Reuse();
  // Adds the next `count` tokens to a step. False if it must wait for memory.
  bool Join(int64_t count, Batch& batch);
  void Restore() { member_.Restore(); }
  // Ends its part in a step that has succeeded. If its spilled state was damaged it starts over, with every
  // token pending again.
  void EndStep();

  // Ends its part in a step that is to be tried again. Returns where that step began.
  int64_t Rewind();
  SequenceState TakeState() { return std::exchange(member_.state, {}); }

 private:
  void ExtendKeys();
  void ReuseBlocks(int64_t usable);
  void ReuseSnapshot(int64_t usable);
  void ChooseSnapshots();
  void PrepareSnapshots(int64_t first, int64_t count);
  void StartOver();
  void Publish();

  JobServices services_;
  const Model& model_;
  const Digest root_;
  const int64_t prompt_tokens_;
  int64_t most_tokens_;
  std::vector<TokenId> tokens_;
  StatePool::Member member_;
  std::vector<Digest> keys_;  // Of the tokens up to the end of each full block.
  int64_t cached_tokens_ = 0;
  bool counted_ = false;
  int64_t published_ = 0;  // Blocks.
  std::vector<int64_t>
      snapshot_blocks_;              // After how many blocks a recurrent state is worth keeping, in order.
  std::vector<Snapshot> snapshots_;  // Of this step.
  int64_t step_start_ = 0;
  int damages_ = 0;
};

}  // namespace ballast
