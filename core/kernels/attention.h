#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/kernels/kv_layout.h"
#include "core/kernels/rows.h"

namespace ballast {

struct KvBlocks {
  KvLayout layout;
  std::span<std::byte* const> blocks;  // Each of kBlockTokens positions.
  int64_t first = 0;                   // The index of the first of them.
};

// The keys and values of consecutive tokens, the first at `position`.
struct KvWrite {
  KvBlocks state;
  int64_t position = 0;
  Rows keys;
  Rows values;
};

// Each of them has the same layout.
void StoreKv(std::span<const KvWrite> writes);
inline void StoreKv(const KvBlocks& state, int64_t position, const Rows& keys, const Rows& values) {
  const KvWrite write{state, position, keys, values};
  StoreKv({&write, 1});
}

// A term of each score that depends on the head, and on how far the key is from the query.
struct ScoreBias {
  const float* table = nullptr;  // [bucket][head], or null if there is no such term.
  // By that distance, which is 0 in the middle. Distances past either end are like that end.
  std::span<const int32_t> buckets;
  std::span<const int32_t> places;  // For each token of the state, which of the queries' tokens it is.
};

struct Attention {
  Rows queries;  // Heads side by side. Each run of them shares one head of the state.
  Rows out;
  KvBlocks state;
  int64_t length = 0;  // Tokens in the state.
  bool causal = true;  // If so, the queries are those of its last tokens.
  // How many tokens a query sees on each side that it looks to, itself included; 0 for all.
  int64_t window = 0;
  float scale = 1;
  const float* sinks = nullptr;  // For each head, a score that takes part in the softmax but has no value.

  // The state may be given in runs of blocks, in order, with the same result to the bit. Between them, `out`
  // and `carry`, which has two floats for each head of a query, hold the sums so far.
  Rows carry;
  bool resumes = false;  // This is not the first run.
  // For a state that leaves out some of the queries' tokens: how many it has before each, and then in all.
  std::span<const int32_t> ranks;
  ScoreBias bias;
  // One token has too few queries for many threads. Given this, with AttentionSpans::SumFloats(), each span
  // of its state is a task of its own, and the sums so far are here rather than in `out` and `carry`.
  float* span_sums = nullptr;
};

// How the blocks that a sequence's last token sees are cut. That depends neither on the threads nor on where
// the state is, so neither do the bits.
struct AttentionSpans {
  static constexpr int64_t kLeastBlocks = 8;
  static constexpr int64_t kMost = 64;

  // Enough for a state of up to `length` tokens. 0 if that is only one span.
  static int64_t SumFloats(int64_t heads, int64_t head_size, int64_t length, int64_t window);

  AttentionSpans(int64_t length, int64_t window);

  int64_t first = 0;   // Block.
  int64_t blocks = 0;  // In each but the last.
  int64_t count = 0;
};

// Folds the blocks in order with an online softmax, so it needs one block at a time.
// Each of them has the same layout.
void Attend(std::span<const Attention> attentions);

}  // namespace ballast
