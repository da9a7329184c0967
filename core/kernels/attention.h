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

// Writes the keys and values of consecutive tokens, the first at `position`.
void StoreKv(const KvBlocks& state, int64_t position, const Rows& keys, const Rows& values);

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
};

// Folds the blocks in order with an online softmax, so it needs one block at a time and no scratch memory.
// Each of them has the same layout.
void Attend(std::span<const Attention> attentions);

}  // namespace ballast
