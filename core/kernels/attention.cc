#include "core/kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <tuple>
#include <type_traits>

#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/contrib/math/math-inl.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueriesAtOnce = 6;  // By two vectors, 12 sums in registers.
constexpr int64_t kLargestHead = 512;
constexpr float kLowest = -1e30F;

template <typename T>
constexpr bool kQuantized = std::is_same_v<T, int8_t>;

// Calls visit(T()) with the type of the state's elements.
template <typename Visit>
HWY_INLINE void WithStateElement(KvType type, const Visit& visit) {
  if (const std::optional<DType> dtype = FloatTypeOf(type)) {
    WithElement(*dtype, visit);
  } else {
    visit(int8_t{});
  }
}

// A vector of the state's elements, without their scales.
template <typename T>
HWY_INLINE Vector LoadState(const T* from) {
  if constexpr (kQuantized<T>) {
    const hn::RebindToSigned<Tag> integers;
    return hn::ConvertTo(kTag, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<T, Tag>(), from)));
  } else {
    return LoadWide(from);
  }
}

// Multiplies a block's scores or weights by its tokens' scales.
HWY_INLINE void ApplyScales(const hwy::bfloat16_t* scales, int64_t tokens, float* row) {
  for (int64_t i = 0; i < tokens; i += kLanes)
    hn::Store(hn::Mul(hn::Load(kTag, row + i), LoadWide(scales + i)), kTag, row + i);
}

// Hadamard's rotation of one head, which may be in place. Each round turns the pairs of elements that are
// `apart` into their sums and differences.
void RotateHead(const KvLayout& layout, const float* from, float* to) {
  const hn::RebindToSigned<Tag> integers;
  const int64_t run = layout.rotated_run();
  const auto lane = hn::Iota(integers, 0);
  const Vector norm = hn::Set(kTag, 1 / std::sqrt(static_cast<float>(run)));
  ForEachVector(layout.head_size, [&](int64_t at, int64_t count) HWY_ATTR {
    Vector x = hn::Mul(LoadWide(from + at, count), norm);
    for (int32_t apart = 1; apart < std::min(run, kLanes); apart *= 2) {
      const auto bit = hn::Set(integers, apart);
      const Vector partner = hn::TableLookupLanes(x, hn::IndicesFromVec(kTag, hn::Xor(lane, bit)));
      x = hn::Add(partner, hn::IfThenElse(hn::RebindMask(kTag, hn::TestBit(lane, bit)), hn::Neg(x), x));
    }
    Store(x, to + at, count);
  });
  for (int64_t apart = kLanes; apart < run; apart *= 2) {
    for (int64_t at = 0; at < layout.head_size; at += kLanes) {
      if ((at & apart) != 0) continue;
      const Vector low = hn::LoadU(kTag, to + at);
      const Vector high = hn::LoadU(kTag, to + at + apart);
      hn::StoreU(hn::Add(low, high), kTag, to + at);
      hn::StoreU(hn::Sub(low, high), kTag, to + at + apart);
    }
  }
}

// Writes one head as padded_head_size() integers, and returns their scale.
hwy::bfloat16_t QuantizeHead(const KvLayout& layout, const float* from, int8_t* to) {
  const int64_t padded = layout.padded_head_size();
  HWY_ALIGN std::array<float, kLargestHead> rotated;
  RotateHead(layout, from, rotated.data());
  std::fill(rotated.begin() + layout.head_size, rotated.begin() + padded, 0);
  Vector largest = hn::Zero(kTag);
  bool finite = true;
  for (int64_t at = 0; at < padded; at += kLanes) {
    const Vector x = hn::Load(kTag, &rotated[at]);
    largest = hn::Max(largest, hn::Abs(x));
    finite = finite && hn::AllTrue(kTag, hn::IsFinite(x));
  }
  // What damaged weights give must still show in the logits.
  if (!finite) return hwy::BF16FromF32(std::numeric_limits<float>::quiet_NaN());
  const hwy::bfloat16_t scale =
      hwy::BF16FromF32(std::max(hn::ReduceMax(kTag, largest) / kKvLevels, kLeastKvScale));
  const Vector inverse = hn::Set(kTag, 1 / hwy::F32FromBF16(scale));
  const hn::Rebind<int8_t, Tag> bytes;
  for (int64_t at = 0; at < padded; at += kLanes) {
    const auto levels = hn::NearestInt(hn::Mul(hn::Load(kTag, &rotated[at]), inverse));
    hn::StoreU(hn::DemoteTo(bytes, levels), bytes, to + at);
  }
  return scale;
}

// out[r] = out[r] * keep[r] + sum over k of a[r][k] * b[k], for kVectors vectors of columns.
template <int64_t kRows, int64_t kVectors, typename T>
HWY_INLINE void Accumulate(const float* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t depth,
                           const float* keep, float* out, int64_t out_stride) {
  std::array<Vector, kRows * kVectors> sums;
#pragma GCC unroll 12
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    const float* from = out + i / kVectors * out_stride + i % kVectors * kLanes;
    sums[i] =
        keep == nullptr ? hn::Zero(kTag) : hn::Mul(hn::Load(kTag, from), hn::Set(kTag, keep[i / kVectors]));
  }
  for (int64_t k = 0; k < depth; ++k) {
    std::array<Vector, kVectors> row;
    for (int64_t v = 0; v < kVectors; ++v) row[v] = LoadState(b + k * b_stride + v * kLanes);
#pragma GCC unroll 12
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      sums[i] = hn::MulAdd(hn::Set(kTag, a[i / kVectors * a_stride + k]), row[i % kVectors], sums[i]);
    }
  }
#pragma GCC unroll 12
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    hn::Store(sums[i], kTag, out + i / kVectors * out_stride + i % kVectors * kLanes);
  }
}

// One query's softmax so far.
struct Softmax {
  int64_t first = 0;  // The positions it sees.
  int64_t end = 0;
  float highest = kLowest;
  float total = 0;

  // Turns a block's scores into weights. Returns the factor that brings earlier blocks to their scale.
  HWY_INLINE float Fold(float* scores, int64_t position) {
    for (int64_t i = 0; i < std::min(first - position, kBlockTokens); ++i) scores[i] = 2 * kLowest;
    for (int64_t i = std::max<int64_t>(end - position, 0); i < kBlockTokens; ++i) scores[i] = 2 * kLowest;
    Vector top = hn::Set(kTag, highest);
    for (int64_t i = 0; i < kBlockTokens; i += kLanes) top = hn::Max(top, hn::Load(kTag, scores + i));
    const float next = hn::ReduceMax(kTag, top);
    Vector sum = hn::Zero(kTag);
    for (int64_t i = 0; i < kBlockTokens; i += kLanes) {
      // Weights this small change nothing, and as denormals they would slow the products down.
      const Vector exponent = hn::Sub(hn::Load(kTag, scores + i), hn::Set(kTag, next));
      const auto negligible = hn::Lt(exponent, hn::Set(kTag, -60.0F));
      const Vector weight =
          hn::IfThenZeroElse(negligible, hn::Exp(kTag, hn::IfThenZeroElse(negligible, exponent)));
      hn::Store(weight, kTag, scores + i);
      sum = hn::Add(sum, weight);
    }
    const float keep = next == highest ? 1 : std::exp(highest - next);
    highest = next;
    total = total * keep + hn::ReduceSum(kTag, sum);
    return keep;
  }
};

// Adds to the scores that one head of the token `own` has for `count` tokens of the state, from `first`.
void AddBias(const Attention& a, int64_t own, int64_t head, int64_t first, int64_t count, float* scores) {
  const ScoreBias& bias = a.bias;
  const int64_t heads = a.queries.width / a.state.layout.head_size;
  const int64_t reach = std::ssize(bias.buckets) / 2;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t distance = std::clamp(bias.places[first + i] - own, -reach, reach);
    scores[i] += bias.table[bias.buckets[reach + distance] * heads + head];
  }
}

int64_t EndBlock(const Attention& a) { return a.state.first + std::ssize(a.state.blocks); }
bool IsLastRun(const Attention& a) { return EndBlock(a) * kBlockTokens >= a.length; }

// The queries that share a state head are numbered token by token; this does kRows of them from `first`.
// Unless it `finishes`, it leaves the sums so far.
template <int64_t kRows, typename T>
void AttendTile(const Attention& a, int64_t head, int64_t first, bool finishes) {
  const KvLayout& layout = a.state.layout;
  const int64_t size = layout.head_size;
  const int64_t padded = layout.padded_head_size();
  const int64_t group = a.queries.width / size / layout.heads;
  const auto place = [&](const Rows& rows, int64_t r) {
    return rows[(first + r) / group] + (head * group + (first + r) % group) * size;
  };

  HWY_ALIGN std::array<float, kRows * kLargestHead> queries;
  HWY_ALIGN std::array<float, kRows * kLargestHead> mixed;
  HWY_ALIGN std::array<float, kRows * kBlockTokens> scores;
  std::array<Softmax, kRows> softmax;
  std::array<float, kRows> keep;
  std::fill_n(mixed.begin(), kRows * padded, 0);
  for (int64_t r = 0; r < kRows; ++r) {
    const float* query = place(a.queries, r);
    for (int64_t i = 0; i < size; ++i) queries[r * size + i] = query[i] * a.scale;
    if constexpr (kQuantized<T>) RotateHead(layout, &queries[r * size], &queries[r * size]);
    const int64_t tokens = a.ranks.empty() ? a.length : a.queries.count;
    const int64_t own = tokens - a.queries.count + (first + r) / group;
    const auto rank = [&](int64_t position) { return a.ranks.empty() ? position : a.ranks[position]; };
    softmax[r].end = rank(a.causal ? own + 1 : a.window > 0 ? std::min(own + a.window, tokens) : tokens);
    softmax[r].first = rank(a.window > 0 ? std::max<int64_t>(own + 1 - a.window, 0) : 0);
    if (a.sinks != nullptr) {
      softmax[r].highest = a.sinks[head * group + (first + r) % group];
      softmax[r].total = 1;
    }
  }

  const auto carried = [&](int64_t r) {
    return a.carry[(first + r) / group] + 2 * (head * group + (first + r) % group);
  };
  for (int64_t r = 0; a.resumes && r < kRows; ++r) {
    std::copy_n(place(a.out, r), size, &mixed[r * padded]);
    softmax[r].highest = carried(r)[0];
    softmax[r].total = carried(r)[1];
  }

  const int64_t given = EndBlock(a) * kBlockTokens;
  const int64_t end = std::min(softmax[kRows - 1].end, given);
  for (int64_t block = std::max(softmax[0].first / kBlockTokens, a.state.first); block * kBlockTokens < end;
       ++block) {
    const T* keys =
        reinterpret_cast<const T*>(a.state.blocks[block - a.state.first]) + head * layout.head_elements();
    const T* values = keys + layout.key_elements();
    const auto* scales = reinterpret_cast<const hwy::bfloat16_t*>(values + layout.value_elements());
    const int64_t tokens = std::min(kBlockTokens, end - block * kBlockTokens);
    for (int64_t at = 0; at < tokens; at += 2 * kLanes) {
      Accumulate<kRows, 2>(queries.data(), size, keys + at, kBlockTokens, size, nullptr, &scores[at],
                           kBlockTokens);
    }
    for (int64_t r = 0; kQuantized<T> && r < kRows; ++r)
      ApplyScales(scales, tokens, &scores[r * kBlockTokens]);
    for (int64_t r = 0; a.bias.table != nullptr && r < kRows; ++r) {
      AddBias(a, (first + r) / group, head * group + (first + r) % group, block * kBlockTokens, tokens,
              &scores[r * kBlockTokens]);
    }
    for (int64_t r = 0; r < kRows; ++r)
      keep[r] = softmax[r].Fold(&scores[r * kBlockTokens], block * kBlockTokens);
    for (int64_t r = 0; kQuantized<T> && r < kRows; ++r)
      ApplyScales(scales + kBlockTokens, tokens, &scores[r * kBlockTokens]);
    int64_t at = 0;
    for (; at + 2 * kLanes <= padded; at += 2 * kLanes) {
      Accumulate<kRows, 2>(scores.data(), kBlockTokens, values + at, padded, tokens, keep.data(), &mixed[at],
                           padded);
    }
    if (at < padded) {
      Accumulate<kRows, 1>(scores.data(), kBlockTokens, values + at, padded, tokens, keep.data(), &mixed[at],
                           padded);
    }
  }
  for (int64_t r = 0; r < kRows; ++r) {
    float* out = place(a.out, r);
    if (!finishes) std::tie(carried(r)[0], carried(r)[1]) = std::pair(softmax[r].highest, softmax[r].total);
    const float share = !finishes || softmax[r].total == 0 ? 1 : 1 / softmax[r].total;
    for (int64_t i = 0; i < size; ++i) out[i] = mixed[r * padded + i] * share;
    if (kQuantized<T> && finishes) RotateHead(layout, out, out);
  }
}

// A row for each span: the values' sums, as in `out`, and then the softmax's, as in `carry`.
Rows SpanSums(const Attention& a, const AttentionSpans& spans) {
  const int64_t width = a.out.width + 2 * (a.out.width / a.state.layout.head_size);
  return {a.span_sums, spans.count, width, width};
}

// What the given blocks have of one span, which may be nothing.
Attention WithinSpan(const Attention& a, const AttentionSpans& spans, int64_t span) {
  const int64_t start = spans.first + span * spans.blocks;
  const int64_t first = std::clamp(start, a.state.first, EndBlock(a));
  const int64_t end = std::clamp(start + spans.blocks, first, EndBlock(a));
  const Rows sums = SpanSums(a, spans).Slice(span, 1);
  Attention part = a;
  part.state = {a.state.layout, a.state.blocks.subspan(first - a.state.first, end - first), first};
  part.out = sums.Columns(0, a.out.width);
  part.carry = sums.Columns(a.out.width, sums.width - a.out.width);
  part.resumes = first > start;
  if (span > 0) part.sinks = nullptr;
  return part;
}

// Adds up the spans of one head of the query, in order.
void JoinSpans(const Attention& a, int64_t head) {
  const KvLayout& layout = a.state.layout;
  const Rows sums = SpanSums(a, {a.length, a.window});
  const Rows softmaxes = sums.Columns(a.out.width + 2 * head, 2);
  float highest = kLowest;
  for (int64_t span = 0; span < sums.count; ++span) highest = std::max(highest, softmaxes[span][0]);
  std::array<float, AttentionSpans::kMost> shares;
  float total = 0;
  for (int64_t span = 0; span < sums.count; ++span) {
    const float exponent = softmaxes[span][0] - highest;
    shares[span] = exponent < -60 ? 0 : std::exp(exponent);
    total += shares[span] * softmaxes[span][1];
  }
  float* out = a.out[0] + head * layout.head_size;
  ForEachVector(layout.head_size, [&](int64_t at, int64_t count) HWY_ATTR {
    Vector sum = hn::Zero(kTag);
    for (int64_t span = 0; span < sums.count; ++span) {
      sum = hn::MulAdd(LoadWide(sums[span] + head * layout.head_size + at, count),
                       hn::Set(kTag, shares[span]), sum);
    }
    Store(hn::Mul(sum, hn::Set(kTag, total == 0 ? 1 : 1 / total)), out + at, count);
  });
  if (layout.type == KvType::kInt8) RotateHead(layout, out, out);
}

int64_t QueriesOfHead(const Attention& a) {
  return a.queries.count * (a.queries.width / a.state.layout.head_size / a.state.layout.heads);
}

// Of one span, or of the whole.
int64_t TileCount(const Attention& a) {
  return a.state.layout.heads * CeilDiv(QueriesOfHead(a), kQueriesAtOnce);
}

void AttendAnyTile(const Attention& a, int64_t tile, bool finishes) {
  const int64_t tiles = CeilDiv(QueriesOfHead(a), kQueriesAtOnce);
  const int64_t first = tile % tiles * kQueriesAtOnce;
  WithStateElement(a.state.layout.type, [&](auto element) HWY_ATTR {
    WithCount<kQueriesAtOnce>(QueriesOfHead(a) - first, [&](auto rows) HWY_ATTR {
      AttendTile<decltype(rows)::value, decltype(element)>(a, tile / tiles, first, finishes);
    });
  });
}

bool IsSplit(const Attention& a) {
  return a.span_sums != nullptr && AttentionSpans(a.length, a.window).count > 1;
}

void AttendOne(const Attention& a) {
  const int64_t tiles = TileCount(a);
  if (!IsSplit(a)) {
    ParallelFor(tiles, [&](int64_t tile) HWY_ATTR { AttendAnyTile(a, tile, IsLastRun(a)); });
    return;
  }
  const AttentionSpans spans(a.length, a.window);
  ParallelFor(spans.count * tiles, [&](int64_t task) HWY_ATTR {
    const Attention part = WithinSpan(a, spans, task / tiles);
    if (!part.state.blocks.empty()) AttendAnyTile(part, task % tiles, /*finishes=*/false);
  });
}

void AttendAll(std::span<const Attention> attentions) {
  if (attentions.empty()) return;
  if (attentions.size() == 1 && !IsSplit(attentions[0])) {
    AttendOne(attentions[0]);
    return;
  }
  const auto joins = [](const Attention& a) { return IsSplit(a) && IsLastRun(a); };
  InOneRegion([&]() HWY_ATTR {
    for (const Attention& a : attentions) AttendOne(a);
    if (std::ranges::none_of(attentions, joins)) return;
    AwaitEarlierTasks();
    for (const Attention& a : attentions) {
      if (joins(a))
        ParallelFor(a.out.width / a.state.layout.head_size,
                    [&](int64_t head) HWY_ATTR { JoinSpans(a, head); });
    }
  });
}

template <typename T>
void StoreHead(const KvBlocks& state, int64_t head, int64_t position, const Rows& keys, const Rows& values) {
  const KvLayout& layout = state.layout;
  const int64_t size = layout.head_size;
  for (int64_t token = 0; token < keys.count; ++token) {
    const int64_t slot = (position + token) % kBlockTokens;
    T* to = reinterpret_cast<T*>(state.blocks[(position + token) / kBlockTokens - state.first]) +
            head * layout.head_elements();
    T* value_to = to + layout.key_elements() + slot * layout.padded_head_size();
    const float* key = keys[token] + head * size;
    const float* value = values[token] + head * size;
    if constexpr (kQuantized<T>) {
      auto* scales = reinterpret_cast<hwy::bfloat16_t*>(to + layout.key_elements() + layout.value_elements());
      std::array<T, kLargestHead> levels{};
      scales[slot] = QuantizeHead(layout, key, levels.data());
      for (int64_t i = 0; i < size; ++i) to[i * kBlockTokens + slot] = levels[i];
      scales[kBlockTokens + slot] = QuantizeHead(layout, value, value_to);
    } else {
      for (int64_t i = 0; i < size; ++i) to[i * kBlockTokens + slot] = hwy::ConvertScalarTo<T>(key[i]);
      for (int64_t i = 0; i < size; ++i) value_to[i] = hwy::ConvertScalarTo<T>(value[i]);
    }
  }
}

void StoreAll(std::span<const KvWrite> writes) {
  if (writes.empty()) return;
  constexpr int64_t kLeastParallelElements = 2048;
  int64_t elements = 0;
  for (const KvWrite& write : writes) elements += write.keys.count * write.keys.width;
  const KvLayout& layout = writes[0].state.layout;
  const int64_t all = std::ssize(writes) * layout.heads;
  const int64_t heads = elements < kLeastParallelElements ? all : 1;
  ParallelFor(all / heads, [&](int64_t task) HWY_ATTR {
    WithStateElement(layout.type, [&](auto element) HWY_ATTR {
      for (int64_t head = task * heads; head < (task + 1) * heads; ++head) {
        const KvWrite& write = writes[head / layout.heads];
        StoreHead<decltype(element)>(write.state, head % layout.heads, write.position, write.keys,
                                     write.values);
      }
    });
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(AttendAll);
HWY_EXPORT(StoreAll);

AttentionSpans::AttentionSpans(int64_t length, int64_t window)
    : first(window > 0 ? std::max<int64_t>(length - window, 0) / kBlockTokens : 0) {
  const int64_t seen = CeilDiv(length, kBlockTokens) - first;
  blocks = std::max(kLeastBlocks, CeilDiv(seen, kMost));
  count = CeilDiv(seen, blocks);
}

int64_t AttentionSpans::SumFloats(int64_t heads, int64_t head_size, int64_t length, int64_t window) {
  // A window may begin at the last token of a block.
  const int64_t seen = window > 0 ? std::min(length, window + kBlockTokens - 1) : length;
  const int64_t spans = std::min(CeilDiv(seen, kLeastBlocks * kBlockTokens), kMost);
  return spans > 1 ? spans * heads * (head_size + 2) : 0;
}

void StoreKv(std::span<const KvWrite> writes) { HWY_DYNAMIC_DISPATCH(StoreAll)(writes); }

void Attend(std::span<const Attention> attentions) { HWY_DYNAMIC_DISPATCH(AttendAll)(attentions); }

}  // namespace ballast
#endif
