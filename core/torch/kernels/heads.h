#pragma once

// What comes between a layer's projections and its attention: norms, RoPE, and the way into the KV cache.

#include <array>
#include <cmath>

#include "core/kernels/kv_layout.h"
#include "core/torch/kernels/arithmetic.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/kernels/values.h"

namespace ballast::gpu {

using HeadFloats = std::array<float, kLargestHead>;

BALLAST_DEVICE int PaddedHeadSize(int head_size) { return Covering(head_size, kRun) * kRun; }

// One of the heads that a sequence has cached for a position: first those of the keys, and then of the
// values.
BALLAST_DEVICE std::byte* CachedHead(const CacheTable& cache, int kv_heads, int table, int position,
                                     int head) {
  constexpr int kTokens = kBlockTokens;
  return cache.blocks[table + position / kTokens] + cache.slab_offset +
         (position % kTokens * 2 * kv_heads + head) * cache.head_bytes;
}

// The rotation that an int8 state is kept in, of `count` heads in shared memory. A barrier must come before
// it, and it ends with one.
template <int kThreads>
BALLAST_DEVICE void RotateHeads(HeadFloats* heads, int count, int head_size) {
  const int pairs = head_size / 2;
  for (int apart = 1; apart < (head_size & -head_size); apart *= 2) {
    for (int at = ThreadIndex(); at < count * pairs; at += kThreads) {
      float* const first = &heads[at / pairs][at % pairs / apart * 2 * apart + at % apart];
      const float one = first[0];
      const float other = first[apart];
      first[0] = (one + other) * 0.70710678F;
      first[apart] = (one - other) * 0.70710678F;
    }
    Barrier();
  }
}

// A block is one warp, with one head of one token.
struct Heads {
  static constexpr KernelId kId{KernelKind::kHeads};
  static constexpr int kThreads = kWarpThreads;
  using Arguments = HeadsArguments;
  struct Shared {
    HeadFloats head;
  };

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& shared) {
    const int size = arguments.head_size;
    const int token = BlockIndex().y;
    const int cached = BlockIndex().x - arguments.heads;  // Negative for a query.
    const bool is_value = cached >= arguments.kv_heads;
    const Values x = cached < 0 ? arguments.queries : (is_value ? arguments.values : arguments.keys);
    const int first = size * (cached < 0 ? BlockIndex().x : cached % arguments.kv_heads);

    for (int at = ThreadIndex(); at < size; at += kThreads) shared.head[at] = Read(x, token, first + at);
    if (!is_value) {
      Follow(cached < 0 ? arguments.query_rule : arguments.key_rule, token, size, shared.head);
      for (int at = ThreadIndex(); at < size; at += kThreads) Write(x, token, first + at, shared.head[at]);
    }
    const CacheTable& cache = arguments.cache;
    if (cached < 0 || cache.tokens == nullptr) return;
    const CachedToken place = cache.tokens[token];
    std::byte* const to = CachedHead(cache, arguments.kv_heads, place.table, place.position, cached);
    const auto type = static_cast<KvType>(cache.type);
    if (type == KvType::kInt8) {
      StoreRounded(shared.head, size, to);
      return;
    }
    const Values stored{
        to, 0, type == KvType::kF32 ? DType::kF32 : (type == KvType::kF16 ? DType::kF16 : DType::kBF16)};
    for (int at = ThreadIndex(); at < size; at += kThreads) Write(stored, 0, at, shared.head[at]);
  }

  // Before and after, a thread has every 32nd value.
  static BALLAST_DEVICE void Follow(const HeadRule& rule, int token, int size, HeadFloats& head) {
    if (rule.normalizes != 0) {
      float squares = 0;
      for (int at = ThreadIndex(); at < size; at += kThreads) squares += head[at] * head[at];
      const float factor = 1 / sqrtf(SumOfLanes(squares) / static_cast<float>(size) + rule.epsilon);
      for (int at = ThreadIndex(); at < size; at += kThreads)
        head[at] *= factor * ReadOr(rule.norm_weight, at, 1);
    }
    if (rule.angles == nullptr) return;
    Barrier();
    const float* const cosines = rule.angles + token * 3 * rule.pairs;
    const float* const sines = cosines + 2 * rule.pairs;
    for (int at = ThreadIndex(); at < rule.pairs; at += kThreads) {
      const float one = head[at];
      const float other = head[at + rule.pairs];
      head[at] = one * cosines[at] - other * sines[at];
      head[at + rule.pairs] = other * cosines[at] + one * sines[at];
    }
    Barrier();
  }

  static BALLAST_DEVICE void StoreRounded(HeadFloats& head, int size, std::byte* to) {
    Barrier();
    RotateHeads<kThreads>(&head, 1, size);
    float largest = 0;
    for (int at = ThreadIndex(); at < size; at += kThreads) largest = fmaxf(largest, fabsf(head[at]));
    const uint32_t bits = Bf16OfFloat(fmaxf(HighestOfLanes(largest) / kKvLevels, kLeastKvScale));
    for (int at = ThreadIndex(); at < size; at += kThreads)
      At<int8_t>(to + at) = static_cast<int8_t>(rintf(head[at] / FloatOfBf16(bits)));
    if (ThreadIndex() == 0) At<uint16_t>(to + PaddedHeadSize(size)) = bits;
  }
};

}  // namespace ballast::gpu
