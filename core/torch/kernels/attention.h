#pragma once

#include <array>
#include <cmath>

#include "core/kernels/gpu_spans.h"
#include "core/torch/kernels/heads.h"

namespace ballast::gpu {

// Decoded tokens attend over their caches, which are read where they lie. A block folds one span of one
// token's context for up to four heads that share their keys, a tile of 128 positions at a time. The last of
// a token's blocks to finish joins their spans, in order, so no bit depends on which that is.
template <KvType kType>
struct Attention {
  static constexpr KernelId kId{KernelKind::kAttention, static_cast<uint8_t>(kType)};
  static constexpr int kThreads = kHeadsInBlock * kWarpThreads;  // A warp weighs each head's scores.
  static constexpr int kTile = kThreads;
  static constexpr int kLanesOfKey = 8;
  static_assert(kMostGpuSpans <= kWarpThreads);
  using Arguments = AttentionArguments;
  using Mixed = std::array<Floats, kHeadsInBlock>;

  struct Shared {
    alignas(16) std::array<HeadFloats, kHeadsInBlock> heads;  // The queries, and in the end the results.
    alignas(16) std::array<Mixed, kThreads> mixed;
    std::array<const std::byte*, kTile> keys;
    std::array<std::array<float, kTile>, kHeadsInBlock> weights;  // Of positions, and in the end of spans.
    std::array<float, kHeadsInBlock> fading;
    bool last;
  };

  // What a block works on.
  struct Task {
    int token, first_head, heads, kv_head;
    int size;    // Of a head,
    int runs;    // and its runs.
    int spans;   // Of the token.
    int stride;  // From one head's spans to the next one's.
    float* first_span;
  };

  static BALLAST_DEVICE void Run(const Arguments& arguments, Shared& shared) {
    const BlockPlace block = BlockIndex();
    const CachedToken place = arguments.cache.tokens[block.z];
    const int end = place.position + 1;
    const int seen = arguments.window == 0 ? end : Least(end, arguments.window);
    const auto span_tokens = static_cast<int>(GpuSpanTokens(seen));
    const int begin = end - seen + block.x * span_tokens;
    if (begin >= end) return;

    const int group = arguments.heads / arguments.kv_heads;
    const int blocks_of_group = Covering(group, kHeadsInBlock);
    const int within = block.y % blocks_of_group * kHeadsInBlock;
    Task task{.token = block.z,
              .first_head = block.y / blocks_of_group * group + within,
              .heads = Least(kHeadsInBlock, group - within),
              .kv_head = block.y / blocks_of_group,
              .size = arguments.head_size,
              .runs = Covering(arguments.head_size, kRun),
              .spans = Covering(seen, span_tokens),
              .stride = arguments.most_spans * static_cast<int>(GpuSpanFloats(arguments.head_size))};
    const int own = task.token * arguments.heads + task.first_head;
    task.first_span = arguments.spans + int64_t{own} * task.stride;

    ReadQueries(arguments, task, shared);
    Fold(arguments, task, place.table, begin, Least(begin + span_tokens, end), shared);
    Publish();
    Barrier();
    if (ThreadIndex() == 0) shared.last = ArrivesLast(arguments.arrivals + own, task.spans);
    Barrier();
    if (!shared.last) return;
    Publish();
    Join(arguments, task, shared);
  }

  static BALLAST_DEVICE Floats ReadCached(const std::byte* head, int run, const Task& task) {
    if constexpr (kType == KvType::kInt8) {
      return FloatsOfSignedBytes(LoadEightBytes(head + run * kRun),
                                 FloatOfBf16(LoadConstant<uint16_t>(head + task.runs * kRun)));
    } else if constexpr (kType == KvType::kF32) {
      return FloatsOfWords(LoadConstant<FourWords>(head + 32 * run),
                           LoadConstant<FourWords>(head + 32 * run + 16));
    } else {
      return FloatsOfShorts(kType == KvType::kF16 ? DType::kF16 : DType::kBF16,
                            LoadConstant<FourWords>(head + 16 * run));
    }
  }

  // The heads that the block lacks are zeros, as is each one's padding.
  static BALLAST_DEVICE void ReadQueries(const Arguments& arguments, const Task& task, Shared& shared) {
    const int head = ThreadIndex() / kWarpThreads;
    for (int at = ThreadIndex() % kWarpThreads; at < task.runs * kRun; at += kWarpThreads) {
      const int column = (task.first_head + head) * task.size + at;
      const bool exists = head < task.heads && at < task.size;
      shared.heads[head][at] = exists ? Read(arguments.queries, task.token, column) * arguments.scale : 0;
    }
    if constexpr (kType == KvType::kInt8) {
      Barrier();
      RotateHeads<kThreads>(shared.heads.data(), task.heads, task.size);
    }
  }

  // Writes this block's span of each head.
  static BALLAST_DEVICE void Fold(const Arguments& arguments, const Task& task, int table, int begin, int end,
                                  Shared& shared) {
    float highest = -INFINITY;  // These two are of the warp's head.
    float total = 0;
    Mixed mixed{};
    for (int first = begin; first < end; first += kTile) {
      const int count = Least(kTile, end - first);
      if (ThreadIndex() < count) {
        shared.keys[ThreadIndex()] =
            CachedHead(arguments.cache, arguments.kv_heads, table, first + ThreadIndex(), task.kv_head);
      }
      Barrier();
      Score(task, count, shared);
      Barrier();
      Weigh(count, highest, total, shared);
      Barrier();
      Mix(task, count, arguments.kv_heads * arguments.cache.head_bytes, mixed, shared);
      Barrier();
    }
    BALLAST_UNROLL
    for (int head = 0; head < kHeadsInBlock; ++head)
      StoreFloats(mixed[head], shared.mixed[ThreadIndex()][head].data());
    Barrier();

    const int head = ThreadIndex() / kWarpThreads;
    if (head >= task.heads) return;
    float* const span = task.first_span + head * task.stride + BlockIndex().x * GpuSpanFloats(task.size);
    for (int at = ThreadIndex() % kWarpThreads; at < task.size; at += kWarpThreads) {
      float sum = 0;
      for (int slot = 0; slot < kThreads / task.runs; ++slot)
        sum += shared.mixed[slot * task.runs + at / kRun][head][at % kRun];
      span[at] = sum;
    }
    if (ThreadIndex() % kWarpThreads != 0) return;
    span[task.size] = highest;
    span[task.size + 1] = total;
  }

  // Eight lanes share a key.
  static BALLAST_DEVICE void Score(const Task& task, int count, Shared& shared) {
    const int lane = ThreadIndex() % kLanesOfKey;
    for (int first = 0; first < count; first += kThreads / kLanesOfKey) {
      const int position = first + ThreadIndex() / kLanesOfKey;
      std::array<float, kHeadsInBlock> scores{};
      for (int run = lane; run < task.runs && position < count; run += kLanesOfKey) {
        const Floats key = ReadCached(shared.keys[position], run, task);
        BALLAST_UNROLL
        for (int head = 0; head < kHeadsInBlock; ++head) {
          const Floats query = LoadFloats(&shared.heads[head][run * kRun]);
          BALLAST_UNROLL
          for (int i = 0; i < kRun; ++i) scores[head] = fmaf(query[i], key[i], scores[head]);
        }
      }
      BALLAST_UNROLL
      for (int head = 0; head < kHeadsInBlock; ++head) {
        const float score = head < task.heads ? SumOfLanes<kLanesOfKey>(scores[head]) : 0;
        if (lane == 0) shared.weights[head][position] = score;
      }
    }
  }

  // Turns a tile's scores into weights, and says how much all that came before fades beside them.
  static BALLAST_DEVICE void Weigh(int count, float& highest, float& total, Shared& shared) {
    const int head = ThreadIndex() / kWarpThreads;
    const int lane = ThreadIndex() % kWarpThreads;
    std::array<float, kTile>& weights = shared.weights[head];
    float higher = highest;
    for (int at = lane; at < count; at += kWarpThreads) higher = fmaxf(higher, weights[at]);
    higher = HighestOfLanes(higher);
    float sum = 0;
    for (int at = lane; at < count; at += kWarpThreads) {
      weights[at] = expf(weights[at] - higher);
      sum += weights[at];
    }
    const float fading = expf(highest - higher);
    total = fmaf(total, fading, SumOfLanes(sum));
    highest = higher;
    if (lane == 0) shared.fading[head] = fading;
  }

  // A thread has one run of the values, at every so many positions.
  static BALLAST_DEVICE void Mix(const Task& task, int count, int from_key_to_value, Mixed& mixed,
                                 Shared& shared) {
    const int slots = kThreads / task.runs;
    if (ThreadIndex() >= slots * task.runs) return;
    BALLAST_UNROLL
    for (int head = 0; head < kHeadsInBlock; ++head) {
      BALLAST_UNROLL
      for (float& sum : mixed[head]) sum *= shared.fading[head];
    }
    for (int position = ThreadIndex() / task.runs; position < count; position += slots) {
      const Floats value =
          ReadCached(shared.keys[position] + from_key_to_value, ThreadIndex() % task.runs, task);
      BALLAST_UNROLL
      for (int head = 0; head < kHeadsInBlock; ++head) {
        BALLAST_UNROLL
        for (int i = 0; i < kRun; ++i)
          mixed[head][i] = fmaf(shared.weights[head][position], value[i], mixed[head][i]);
      }
    }
  }

  // A warp has a head. Its lanes have the spans, and then the columns.
  static BALLAST_DEVICE void Join(const Arguments& arguments, const Task& task, Shared& shared) {
    const int head = ThreadIndex() / kWarpThreads;
    const int lane = ThreadIndex() % kWarpThreads;
    const bool exists = head < task.heads;
    const auto of_span = [&](int span, int at) {
      return ReadPublished(task.first_span + head * task.stride + span * GpuSpanFloats(task.size) + at);
    };
    if (exists) {
      const float sink = ReadOr(arguments.sinks, task.first_head + head, -INFINITY);
      const float own = lane < task.spans ? of_span(lane, task.size) : -INFINITY;
      const float highest = fmaxf(HighestOfLanes(own), sink);
      const float weight = expf(own - highest);
      const float total = SumOfLanes(lane < task.spans ? weight * of_span(lane, task.size + 1) : 0);
      shared.weights[head][lane] = weight / (total + expf(sink - highest));
    }
    Barrier();
    for (int at = lane; exists && at < task.size; at += kWarpThreads) {
      float sum = 0;
      for (int span = 0; span < task.spans; ++span)
        sum = fmaf(shared.weights[head][span], of_span(span, at), sum);
      shared.heads[head][at] = sum;
    }
    if constexpr (kType == KvType::kInt8) {
      Barrier();
      RotateHeads<kThreads>(shared.heads.data(), task.heads, task.size);
    }
    for (int at = lane; exists && at < task.size; at += kWarpThreads)
      Write(arguments.result, task.token, (task.first_head + head) * task.size + at, shared.heads[head][at]);
  }
};

}  // namespace ballast::gpu
