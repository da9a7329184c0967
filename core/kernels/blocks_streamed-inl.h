// GGUF's blocks times a few tokens, where memory is the limit: dot products along each line as it is stored.

#if defined(BALLAST_KERNELS_BLOCKS_STREAMED_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_BLOCKS_STREAMED_INL
#undef BALLAST_KERNELS_BLOCKS_STREAMED_INL
#else
#define BALLAST_KERNELS_BLOCKS_STREAMED_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "core/base/units.h"
#include "core/kernels/block_spans-inl.h"
#include "core/kernels/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

// The values of the parts from kFirst, each in its four lanes.
template <int kFirst>
HWY_INLINE Vector Spread(const PartValues& values) {
  const Ints lanes = InLanes<Multiples(1), kFirst % kPartLanes>();
  return hn::TableLookupLanes(hn::ResizeBitCast(kTag, values[kFirst / kPartLanes]),
                              hn::IndicesFromVec(kTag, lanes));
}

HWY_INLINE Vector AsVector(hn::Vec<PartTag> values) {
  return hn::ZeroExtendResizeBitCast(kTag, kPartTag, values);
}

// One span of weights, unpacked into registers.
template <typename Format>
class HeldSpan {
 public:
  HWY_INLINE explicit HeldSpan(const std::byte* span) : own_(Format::Scales(span)) {
    Unrolled<kPartsInSpan, kPartsInVector>([&](auto first) HWY_ATTR {
      codes_[first / kPartsInVector] = {Format::template Codes<first, 0>(span),
                                        Format::template Codes<first, 1>(span)};
    });
  }

  // Adds its product with one token to `total`, whose lanes are summed in the end.
  HWY_INLINE Vector AddProduct(const InputSpan& x, Vector total) const {
    Unrolled<Format::kScalesHalves ? 2 : 1>([&](auto set) HWY_ATTR {
      PartValues scales;
      Unrolled<kPartsInSpan, kPartLanes>([&](auto first) HWY_ATTR {
        constexpr int kAt = first / kPartLanes;
        scales[kAt] =
            hn::Mul((set == 0 ? own_.scales : own_.second)[kAt], hn::Load(kPartTag, &x.scales[first]));
        if constexpr (Format::kHasMinima)
          total =
              hn::NegMulAdd(AsVector(own_.second[kAt]), AsVector(hn::Load(kPartTag, &x.sums[first])), total);
        if constexpr (Format::kBias != 0) {
          const auto offsets = hn::Load(hn::RebindToSigned<PartTag>(), &x.offsets[set][first]);
          total = hn::MulAdd(AsVector(scales[kAt]), AsVector(hn::ConvertTo(kPartTag, offsets)), total);
        }
      });
      Unrolled<kPartsInSpan, kPartsInVector>([&](auto first) HWY_ATTR {
        total = hn::MulAdd(hn::ConvertTo(kTag, Dot(x, first, set)), Spread<first>(scales), total);
      });
    });
    return total;
  }

 private:
  // Of the parts from `first`: of both their halves, or with kScalesHalves of that one.
  HWY_INLINE Ints Dot(const InputSpan& x, int first, int half) const {
    const auto add = [&](int which, Ints sum) HWY_ATTR {
      const auto inputs = hn::Load(kSignedBytes, &x.values[InputSpan::Place(first, which)]);
      return AddCodes<Format>(codes_[first / kPartsInVector][which], hn::BitCast(kInts, inputs), sum);
    };
    const Ints zero = hn::Zero(kInts);
    if (Format::kScalesHalves) return Total(add(half, zero));
    if (QuadsInSum(Format::kLargest) >= 2) return Total(add(1, add(0, zero)));
    return hn::Add(Total(add(0, zero)), Total(add(1, zero)));
  }

  SpanScales own_;
  std::array<std::array<Bytes, 2>, kPartsInSpan / kPartsInVector> codes_;
};

// A thread walks this many far-apart lines at once. Each is a stream of its own to the hardware's prefetcher.
inline constexpr int kLinesInStream = 4;
inline constexpr int kTokensInStream = 16;

// The products of the lines from `begin` to `end` with `count` tokens from `token`, up to kTokensInStream.
template <typename Format, typename Count>
HWY_NOINLINE HWY_FLATTEN void StreamLines(const BlockProduct<Format> p, int64_t begin, int64_t end,
                                          int64_t token, Count count) {
  std::array<ShortSpan<Format>, kLinesInStream> last;
  std::array<std::array<Vector, kTokensInStream>, kLinesInStream> totals;
  const int64_t gap = CeilDiv(end - begin, kLinesInStream);
  const int64_t spans = CeilDiv(p.width, kSpanWidth);
  for (int64_t line = begin; line < begin + gap; ++line) {
    const int64_t lines = CeilDiv(end - line, gap);
    for (int64_t i = 0; i < lines; ++i) {
      std::fill_n(totals[i].begin(), int64_t{count}, hn::Zero(kTag));
      if (p.short_bytes() > 0) last[i].Pad(p.Weights(line + i * gap, spans - 1), p.short_bytes());
    }
    for (int64_t span = 0; span < spans; ++span) {
      const InputSpan* x = p.Input(span, token);
      const std::byte* weights = p.Weights(line, span);
      for (int64_t i = 0; i < lines; ++i, weights += gap * p.line_bytes) {
        for (int at = 0; at < Format::kSpanBytes; at += 64) PrefetchStream(weights + at);
        const HeldSpan<Format> held(p.IsShort(span) ? last[i].data() : weights);
        for (int64_t t = 0; t < count; ++t) totals[i][t] = held.AddProduct(x[t], totals[i][t]);
      }
    }
    for (int64_t i = 0; i < lines; ++i) {
      for (int64_t t = 0; t < count; ++t) {
        float& y = p.y[token + t][line + i * gap];
        y = (p.overwrite ? 0 : y) + hn::ReduceSum(kTag, totals[i][t]);
      }
    }
  }
}

template <typename Format>
void StreamBlocks(const BlockProduct<Format>& p) {
  const int64_t parts = ShareCount(p.y.width * p.line_bytes, p.y.count, 512 * kKiB);
  const int64_t lines = RoundUp(CeilDiv(p.y.width, parts), 16);  // Threads share no cache line of y.
  ParallelFor(CeilDiv(p.y.width, lines), [&](int64_t task) HWY_ATTR {
    const int64_t end = std::min((task + 1) * lines, p.y.width);
    if (p.y.count == 1) {
      StreamLines(p, task * lines, end, 0, std::integral_constant<int64_t, 1>());
      return;
    }
    for (int64_t token = 0; token < p.y.count; token += kTokensInStream)
      StreamLines(p, task * lines, end, token, std::min<int64_t>(p.y.count - token, kTokensInStream));
  });
}

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
