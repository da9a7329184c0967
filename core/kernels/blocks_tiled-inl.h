// GGUF's blocks times many tokens, where arithmetic is the limit. A few lines' codes are unpacked to bytes in
// the L1 cache, without loss, and turned so that each lane has an output. No sum then crosses lanes.

#if defined(BALLAST_KERNELS_BLOCKS_TILED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_BLOCKS_TILED_INL
#undef BALLAST_KERNELS_BLOCKS_TILED_INL
#else
#define BALLAST_KERNELS_BLOCKS_TILED_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "core/base/units.h"
#include "core/kernels/block_spans-inl.h"
#include "core/kernels/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

// A strip is the outputs of one vector. A tile's integer sums and its totals stay in registers, as far as
// they go round.
inline constexpr int kStripsAtOnce = 2;
inline constexpr int kLinesAtOnce = kStripsAtOnce * kLanes;
inline constexpr int kTokensInTile = kLanes == 16 ? 6 : 4;
inline constexpr int kSpansAtOnce = kLanes == 16 ? 2 : 4;  // 20 KiB when they are unpacked.
inline constexpr int kQuadsInPart = kPartWidth / 4;

struct UnpackedPart {
  std::array<std::array<Vector, kStripsAtOnce>, kQuadsInPart> quads;  // Four codes in each lane.
  std::array<std::array<Vector, kStripsAtOnce>, 2> scales;            // The two of SpanScales.
};

// Unpacks one span of each of a strip's lines, into kPartsInSpan `parts`.
template <typename Format>
HWY_NOINLINE void UnpackStrip(const std::array<const std::byte*, kLanes>& spans, int strip,
                              UnpackedPart* parts) {
  std::array<Vector, kLanes> square;
  Unrolled<kPartsInSpan, kPartsInVector>([&](auto first) HWY_ATTR {
    Unrolled<2>([&](auto half) HWY_ATTR {
#pragma GCC unroll 16
      for (int line = 0; line < kLanes; ++line)
        square[line] = hn::BitCast(kTag, Format::template Codes<first, half>(spans[line]));
      Transpose(square);
#pragma GCC unroll 16
      for (int quad = 0; quad < kLanes; ++quad)
        parts[first + quad / 4].quads[4 * half + quad % 4][strip] = square[quad];
    });
  });

  HWY_ALIGN std::array<std::array<float, 2 * kPartsInSpan>, kLanes> scales;
  for (int line = 0; line < kLanes; ++line) {
    const SpanScales own = Format::Scales(spans[line]);
    for (int first = 0; first < kPartsInSpan; first += kPartLanes) {
      hn::Store(own.scales[first / kPartLanes], kPartTag, &scales[line][first]);
      hn::Store(own.second[first / kPartLanes], kPartTag, &scales[line][kPartsInSpan + first]);
    }
  }
  for (int first = 0; first < 2 * kPartsInSpan; first += kLanes) {
#pragma GCC unroll 16
    for (int line = 0; line < kLanes; ++line) square[line] = hn::Load(kTag, &scales[line][first]);
    Transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i)
      parts[(first + i) % kPartsInSpan].scales[(first + i) / kPartsInSpan][strip] = square[i];
  }
}

template <typename V>
using Tile = std::array<std::array<V, kStripsAtOnce>, kTokensInTile>;

// Calls visit(token, strip) for each of a tile's vectors.
template <typename Visit>
HWY_INLINE void ForEachInTile(const Visit& visit) {
  Unrolled<kTokensInTile * kStripsAtOnce>([&](auto i)
                                              HWY_ATTR { visit(i / kStripsAtOnce, i % kStripsAtOnce); });
}

// Adds the products of the quads of part `index` that have its scales number kSet.
template <typename Format, int kSet>
HWY_INLINE void AddPart(const UnpackedPart& part, int index, const InputSpan* x, Tile<Vector>& totals) {
  constexpr int kQuads = Format::kScalesHalves ? kQuadsInPart / 2 : kQuadsInPart;
  constexpr int kInSum = std::min<int>(kQuads, QuadsInSum(Format::kLargest));
  const int place = InputSpan::Place(index, 0);
  Tile<Ints> sums;
  ForEachInTile([&](int t, int s) HWY_ATTR {
    sums[t][s] = Format::kBias == 0 ? hn::Zero(kInts) : hn::Set(kInts, x[t].offsets[kSet][index]);
  });
  Unrolled<(kSet + 1) * kQuads, kInSum, kSet * kQuads>([&](auto first) HWY_ATTR {
    Tile<Ints> partial;
    ForEachInTile([&](int t, int s)
                      HWY_ATTR { partial[t][s] = kHasWideSums ? sums[t][s] : hn::Zero(kInts); });
    Unrolled<first + kInSum, 1, first>([&](auto quad) HWY_ATTR {
      const int at = place + InputSpan::Place(0, quad / 4) + 4 * (quad % 4);
      ForEachInTile([&](int t, int s) HWY_ATTR {
        const Ints inputs = hn::Set(kInts, ReadUnaligned<int32_t>(&x[t].values[at]));
        partial[t][s] =
            Settled(AddCodes<Format>(hn::BitCast(kBytes, part.quads[quad][s]), inputs, partial[t][s]));
      });
    });
    ForEachInTile([&](int t, int s) HWY_ATTR {
      sums[t][s] = kHasWideSums ? partial[t][s] : Settled(hn::Add(sums[t][s], Total(partial[t][s])));
    });
  });
  ForEachInTile([&](int t, int s) HWY_ATTR {
    const Vector dot = hn::Mul(hn::ConvertTo(kTag, sums[t][s]), hn::Set(kTag, x[t].scales[index]));
    totals[t][s] = hn::MulAdd(dot, part.scales[kSet][s], totals[t][s]);
    if (Format::kHasMinima)
      totals[t][s] = hn::NegMulAdd(part.scales[1][s], hn::Set(kTag, x[t].sums[index]), totals[t][s]);
  });
}

// The product of `count` unpacked parts with a tile of tokens, of which `y` has the last few or all. Their
// inputs start at `x`, and each span's are `tokens` after the last's.
template <typename Format>
HWY_NOINLINE HWY_FLATTEN void MultiplyUnpacked(const UnpackedPart* parts, int count, const InputSpan* x,
                                               int64_t tokens, const Rows& y, bool overwrite) {
  Tile<Vector> totals;
  ForEachInTile([&](int t, int s) HWY_ATTR { totals[t][s] = hn::Zero(kTag); });
  for (int64_t t = 0; t < y.count; ++t) {
    for (int at = 0; at < kLinesAtOnce; at += 16) __builtin_prefetch(y[t] + at, 1);
  }
  for (unsigned part = 0; part < static_cast<unsigned>(count); ++part) {
    const InputSpan* own = x + part / kPartsInSpan * tokens;
    AddPart<Format, 0>(parts[part], part % kPartsInSpan, own, totals);
    if constexpr (Format::kScalesHalves) AddPart<Format, 1>(parts[part], part % kPartsInSpan, own, totals);
  }
  ForEachInTile([&](int t, int s) HWY_ATTR {
    const int64_t outputs = y.width - s * kLanes;
    const int64_t token = y.count - kTokensInTile + t;
    if (outputs <= 0 || token < 0) return;
    float* to = y[token] + s * kLanes;
    Store(overwrite ? totals[t][s] : hn::Add(totals[t][s], LoadWide(to, outputs)), to, outputs);
  });
}

// The lines from `begin` to `end`. A few spans of every token stay in the L2 cache while those pass.
template <typename Format>
void TileLines(const BlockProduct<Format>& p, int64_t begin, int64_t end) {
  std::array<UnpackedPart, kSpansAtOnce * kPartsInSpan> parts;
  std::array<ShortSpan<Format>, kLanes> last;
  const int64_t all_parts = p.width / kPartWidth;
  for (int64_t first = 0; first * kPartsInSpan < all_parts; first += kSpansAtOnce) {
    const int count = std::min<int64_t>(parts.size(), all_parts - first * kPartsInSpan);
    for (int64_t line = begin; line < end; line += kLinesAtOnce) {
      for (int64_t span = first; (span - first) * kPartsInSpan < count; ++span) {
        for (int strip = 0; strip < kStripsAtOnce; ++strip) {
          std::array<const std::byte*, kLanes> spans;
          for (int i = 0; i < kLanes; ++i) {
            spans[i] = p.Weights(std::min(line + strip * kLanes + i, end - 1), span);
            if (!p.IsShort(span)) continue;
            last[i].Pad(spans[i], p.short_bytes());
            spans[i] = last[i].data();
          }
          UnpackStrip<Format>(spans, strip, &parts[(span - first) * kPartsInSpan]);
        }
      }

      // What is unpacked next is asked for between the tiles, a few lines at a time.
      const bool more = line + kLinesAtOnce < end;
      const std::byte* next =
          more ? p.Weights(line + kLinesAtOnce, first) : p.Weights(begin, first + kSpansAtOnce);
      const int64_t pace = CeilDiv(kLinesAtOnce, CeilDiv(p.y.count, kTokensInTile));
      const Rows y = p.y.Columns(line, std::min<int64_t>(kLinesAtOnce, end - line));
      for (int64_t token = 0, asked = 0; token < y.count; token += kTokensInTile) {
        for (const int64_t until = std::min<int64_t>(asked + pace, kLinesAtOnce); asked < until; ++asked) {
          for (int at = 0; at < kSpansAtOnce * Format::kSpanBytes + 64; at += 64)
            __builtin_prefetch(next + asked * p.line_bytes + at, 0, 2);
        }
        // The last tile reaches back over the one before it.
        const int64_t tokens = std::min<int64_t>(y.count - token, kTokensInTile);
        MultiplyUnpacked<Format>(parts.data(), count, p.Input(first, token + tokens - kTokensInTile), y.count,
                                 y.Slice(token, tokens), p.overwrite && first == 0);
      }
    }
  }
}

// For kTokensInTile or more.
template <typename Format>
void TileBlocks(const BlockProduct<Format>& p) {
  constexpr int64_t kLinesInTask = 128;
  const int64_t tasks = ShareCount(p.y.width * p.line_bytes, p.y.count, kLinesInTask * p.line_bytes);
  const int64_t lines = RoundUp(CeilDiv(p.y.width, tasks), kLinesAtOnce);
  ParallelFor(CeilDiv(p.y.width, lines), [&](int64_t task) HWY_ATTR {
    TileLines(p, task * lines, std::min((task + 1) * lines, p.y.width));
  });
}

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
