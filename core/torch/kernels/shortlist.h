#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "core/torch/kernels/arithmetic.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/kernels/values.h"

namespace ballast::gpu {

// Finds a row's highest logits, in the order that the host's sampler ranks them, usually in two passes.
//
// Of any set of the logits, the k-th highest is at most the k-th highest of all. The first set is each
// thread's highest. The next is those that reach that bound, which are seldom many more than k. If they do
// not all fit, those that do give a higher bound.
struct ShortlistKernel {
  static constexpr KernelId kId{KernelKind::kShortlist};
  static constexpr int kThreads = 512;  // And so the most in a set.
  using Arguments = ShortlistArguments;

  struct Shared {
    std::array<uint64_t, kThreads> keys;
    uint64_t bound;
    int reached;
  };

  // Higher logits have higher keys, and so do lower ids. A NaN is the highest, so that the host sees it. No
  // key is 0.
  static BALLAST_DEVICE uint64_t KeyOf(float logit, int id) {
    uint32_t bits = BitsOfFloat(logit);
    if (logit == 0) bits = 0;
    if ((bits & 0x7FFFFFFF) > 0x7F800000) bits = 0x7FFFFFFF;
    return uint64_t{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<uint32_t>(id);
  }

  template <typename Visit>
  static BALLAST_DEVICE void ForOwnKeys(const Arguments& arguments, int row, const Visit& visit) {
    for (int first = ThreadIndex() * kRun; first < arguments.vocabulary; first += kThreads * kRun) {
      const Floats run = ReadRun(arguments.logits, row, first, arguments.vocabulary);
      BALLAST_UNROLL
      for (int i = 0; i < kRun; ++i) {
        if (first + i < arguments.vocabulary) visit(KeyOf(run[i], first + i));
      }
    }
  }

  // How many of the set are higher than this thread's, or -1 if it has none.
  static BALLAST_DEVICE int RankAmong(int count, const Shared& shared) {
    if (ThreadIndex() >= count || shared.keys[ThreadIndex()] == 0) return -1;
    const uint64_t own = shared.keys[ThreadIndex()];
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += shared.keys[i] > own ? 1 : 0;
    return rank;
  }

  static BALLAST_DEVICE void TakeNamed(const Arguments& arguments, const ShortlistRow& list) {
    const int32_t* const named = arguments.named + list.first_named;
    for (int at = ThreadIndex(); at < list.named; at += kThreads)
      arguments.candidates[list.first_candidate + at] = {named[at],
                                                         Read(arguments.logits, list.row, named[at])};
    Barrier();
    for (int at = ThreadIndex(); at < list.named; at += kThreads)
      Write(arguments.logits, list.row, named[at], -INFINITY);
    Barrier();
  }

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& shared) {
    const ShortlistRow list = arguments.rows[BlockIndex().x];
    TakeNamed(arguments, list);
    uint64_t highest = 0;
    ForOwnKeys(arguments, list.row, [&](uint64_t key) { highest = key > highest ? key : highest; });
    shared.keys[ThreadIndex()] = highest;
    if (ThreadIndex() == 0) shared.bound = 0;

    int reached = 0;
    do {
      Barrier();
      if (RankAmong(kThreads, shared) == list.highest - 1) shared.bound = shared.keys[ThreadIndex()];
      if (ThreadIndex() == 0) shared.reached = 0;
      Barrier();
      ForOwnKeys(arguments, list.row, [&, bound = shared.bound](uint64_t key) {
        if (key < bound) return;
        const int place = Increment(shared.reached);
        if (place < kThreads) shared.keys[place] = key;
      });
      Barrier();
      reached = shared.reached;
    } while (reached > kThreads);

    const int rank = RankAmong(reached, shared);
    if (rank < 0 || rank >= list.highest) return;
    const auto id = static_cast<int32_t>(~shared.keys[ThreadIndex()]);
    arguments.candidates[list.first_candidate + list.named + rank] = {id,
                                                                      Read(arguments.logits, list.row, id)};
  }
};

}  // namespace ballast::gpu
