#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/nn/batch.h"
#include "core/state/prefix_reuse.h"
#include "core/state/state_pool.h"
#include "core/text/vocabulary.h"

namespace ballast {

// The tokens of a running generation, and the model's state for them. In each step that it is part of it gets
// Join(), and then EndStep(), or Rewind() if the step is to be tried again. Only the scheduler's thread uses
// it.
class Sequence {
 public:
  struct Services {
    MemoryManager& memory;
    StatePool& pool;
    ActivationCache& cache;
    const Reclaimer* idle = nullptr;  // Has commitments that would be given up for it.
  };

  // What it needs to know of its model.
  struct Setup {
    std::string model;
    StateLayout layout;
    CacheOwner owner;
    Digest root;                           // Its cache keys start from this.
    std::optional<int64_t> short_context;  // As its network has it.
    bool expendable = false;               // As a StatePool::Member may be.
  };

  // It grows to at most `most_tokens`.
  Sequence(const Services& services, const Setup& setup, std::span<const TokenId> prompt, int64_t most_tokens,
           const MessageEnds& messages = {});

  // Raises that limit, as StatePool::Member::Extend() does.
  bool Extend(int64_t most_tokens, const std::function<void()>& commit, const std::function<void()>& undo);
  // Starts from a conversation's state, which covers the first tokens of the prompt.
  void Resume(SequenceState state);
  // As StatePool::Member::Fetch().
  bool Fetch() { return member_.Fetch(); }

  // Without a draft.
  std::span<const TokenId> tokens() const { return TokensWithDraft(0); }
  // The token that takes it past the model's short context makes every token pending again.
  void Append(TokenId token);
  const SequenceState& state() const { return member_.state; }
  // The tokens that its state does not cover.
  int64_t pending() const { return std::ssize(tokens_) - member_.state.size(); }
  // The most tokens that it could gain with its state so far still of use.
  int64_t TokensBeforeLong() const;
  // Those of the prompt that it has not had to compute.
  int64_t cached_tokens() const { return cached_tokens_; }

  // Skips as many pending tokens as the cache has, but never the last, whose logits are wanted.
  void Reuse();
  // Adds the next `count` tokens to a step. False if it must wait for memory.
  bool Join(int64_t count, Batch& batch);

  // After Join() of its last token, these add guesses of what follows to that step. The first gets the blocks
  // for as many of `count` as it can without taking from others, and says how many those are.
  int64_t MakeRoomForDraft(int64_t count);
  void JoinDraft(std::span<const TokenId> draft, Batch& batch);
  // Until the step's end. A draft model's pass may still change them.
  std::span<TokenId> draft() { return std::span(tokens_).last(drafted_); }
  std::span<const TokenId> TokensWithDraft(int64_t count) const {
    return std::span(tokens_).first(tokens_.size() - drafted_ + count);
  }
  // As StatePool::Member::GrowIfRoom().
  bool GrowIfRoom(int64_t tokens) { return member_.GrowIfRoom(tokens); }

  // Brings spilled state back, as far as there is room to spare.
  void Restore() { member_.Restore(); }
  // Ends its part in a step that has succeeded, and keeps that many of its drafted tokens. If its spilled
  // state was damaged it starts over, with every token pending again.
  void EndStep(int64_t accepted = 0);
  // Ends its part in a step that is to be tried again. Returns where that step began.
  int64_t Rewind();

  SequenceState TakeState();

 private:
  void StartOver();
  bool IsLong(int64_t tokens) const { return short_context_ && tokens > *short_context_; }
  // Long sequences have keys of their own, since their state differs from short ones' from the first token.
  std::unique_ptr<PrefixReuse> NewPrefixReuse(int64_t tokens);

  Services services_;
  const std::string model_;
  const CacheOwner owner_;
  const Digest root_;
  const std::optional<int64_t> short_context_;
  const int64_t prompt_tokens_;
  const MessageEnds messages_;
  int64_t most_tokens_;
  std::vector<TokenId> tokens_;
  int64_t drafted_ = 0;  // The last of those.
  StatePool::Member member_;
  std::unique_ptr<PrefixReuse> prefixes_;

  int64_t cached_tokens_ = 0;
  bool counted_;  // As a hit or a miss, which a draft model's is not.
  int64_t step_start_ = 0;
  int damages_ = 0;
};

}  // namespace ballast
