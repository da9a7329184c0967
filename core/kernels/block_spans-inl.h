// How the integer kernels read each of GGUF's types that they take. block_decoding.cc describes the layouts.
//
// A span is 256 weights of one line, in 8 parts of 32. Each 128 bits of a vector take 16 codes of one part,
// so a part's 32 are in the same lanes of two vectors, and their products share one sum and one scale.

#if defined(BALLAST_KERNELS_BLOCK_SPANS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_BLOCK_SPANS_INL
#undef BALLAST_KERNELS_BLOCK_SPANS_INL
#else
#define BALLAST_KERNELS_BLOCK_SPANS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/kernels/block_types.h"
#include "core/kernels/integer_dots-inl.h"
#include "core/kernels/matmul_blocks.h"
#include "core/kernels/six_bit_fields.h"
#include "core/kernels/unaligned.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

inline constexpr int kPartsInSpan = 8;
inline constexpr int kPartWidth = 32;
inline constexpr int kHalfWidth = kPartWidth / 2;
inline constexpr int kSpanWidth = kPartsInSpan * kPartWidth;
inline constexpr int kPartsInVector = kLanes / 4;

// Calls visit(std::integral_constant<int, i>()) for each multiple of kStep under kEnd.
template <int kEnd, int kStep = 1, int kFirst = 0, typename Visit>
HWY_INLINE void Unrolled(const Visit& visit) {
  visit(std::integral_constant<int, kFirst>());
  if constexpr (kFirst + kStep < kEnd) Unrolled<kEnd, kStep, kFirst + kStep>(visit);
}

// A number for each part of a span, in one vector or two.
using PartTag = hn::CappedTag<float, kPartsInSpan>;
inline constexpr PartTag kPartTag;
inline constexpr int kPartLanes = hn::MaxLanes(PartTag());
using PartValues = std::array<hn::Vec<PartTag>, kPartsInSpan / kPartLanes>;

using PartTable = std::array<int32_t, kPartsInSpan>;
constexpr PartTable Multiples(int step) {
  return {0, step, 2 * step, 3 * step, 4 * step, 5 * step, 6 * step, 7 * step};
}

// Each part's number in its four lanes, for the parts from kFirst.
template <PartTable kTable, int kFirst>
HWY_INLINE Ints InLanes() {
  static constexpr auto kValues = [] {
    std::array<int32_t, kLanes> values{};
    for (int lane = 0; lane < kLanes; ++lane) values[lane] = kTable[kFirst + lane / 4];
    return values;
  }();
  return hn::LoadU(kInts, kValues.data());
}

// 16 bytes for each part from kFirst, which start at its offset.
template <PartTable kOffsets, int kFirst, typename D = hn::Repartition<uint8_t, Tag>>
HWY_INLINE hn::Vec<D> Gather(const std::byte* base) {
  constexpr int kCount = hn::MaxLanes(D()) / kHalfWidth;
  if constexpr (kOffsets[kFirst] == kOffsets[kFirst + kCount - 1]) {
    return hn::LoadDup128(D(), reinterpret_cast<const uint8_t*>(base + kOffsets[kFirst]));
  } else {
    return hn::Combine(D(), Gather<kOffsets, kFirst + kCount / 2, hn::Half<D>>(base),
                       Gather<kOffsets, kFirst, hn::Half<D>>(base));
  }
}

// Moves each part's bits down by its own shift, and keeps those in `mask`.
template <PartTable kShifts, int kFirst>
HWY_INLINE Bytes Field(Bytes bytes, uint8_t mask) {
  const Ints moved = hn::Shr(hn::BitCast(kInts, bytes), InLanes<kShifts, kFirst>());
  return hn::And(hn::BitCast(kBytes, moved), hn::Set(kBytes, mask));
}

template <int kHalf>
HWY_INLINE Bytes Nibbles(Bytes bytes) {
  return kHalf == 0 ? hn::And(bytes, hn::Set(kBytes, 15)) : hn::ShiftRight<4>(bytes);
}

// Adds 16 to the codes where `bits` has the bit that is set in `bit`.
HWY_INLINE Bytes WithFifthBit(Bytes codes, Bytes bits, Bytes bit) {
  return hn::MaskedAddOr(codes, hn::TestBit(bits, bit), codes, hn::Set(kBytes, 16));
}

// The first two bytes of each of eight blocks, as make(their vector of 16 bits) reads them.
template <int kBlockBytes, typename Make>
HWY_INLINE PartValues FromBlockStarts(const std::byte* span, const Make& make) {
  constexpr hn::Rebind<uint16_t, PartTag> kStarts;
  PartValues values;
  Unrolled<kPartsInSpan, kPartLanes>([&](auto first) HWY_ATTR {
    auto starts = hn::Zero(kStarts);
    Unrolled<kPartLanes>([&](auto lane) HWY_ATTR {
      starts = hn::InsertLane(starts, lane, ReadUnaligned<uint16_t>(span + (first + lane) * kBlockBytes));
    });
    values[first / kPartLanes] = make(starts);
  });
  return values;
}

template <typename V>
HWY_INLINE hn::Vec<PartTag> WidenHalves(V bits) {
  return hn::PromoteTo(kPartTag, hn::BitCast(hn::Rebind<hwy::float16_t, PartTag>(), bits));
}

// Eight small integers, each times the f16 at `scale`.
template <typename T>
HWY_INLINE PartValues Scaled(const T* factors, const std::byte* scale) {
  const auto each = WidenHalves(hn::Set(hn::Rebind<uint16_t, PartTag>(), ReadUnaligned<uint16_t>(scale)));
  PartValues values;
  for (size_t i = 0; i < values.size(); ++i) {
    const auto narrow = hn::LoadU(hn::Rebind<T, PartTag>(), factors + i * kPartLanes);
    values[i] = hn::Mul(hn::ConvertTo(kPartTag, hn::PromoteTo(hn::RebindToSigned<PartTag>(), narrow)), each);
  }
  return values;
}

// A weight is (code - kBias) * scale - minimum.
struct SpanScales {
  PartValues scales;
  PartValues second;  // The minima, or with kScalesHalves the scales of each part's second half.
};

// What the formats below have unless they say otherwise. Each also has Codes<kFirst, kHalf>(span), which
// gives that half of the parts from kFirst, as unsigned bytes of up to kLargest.
template <BlockType kOwn, int kOwnLargest, int kOwnBias>
struct SpanFormat {
  static constexpr BlockType kType = kOwn;
  static constexpr int kLargest = kOwnLargest;
  static constexpr int kBias = kOwnBias;
  static constexpr bool kHasMinima = false;
  static constexpr bool kScalesHalves = false;
  static constexpr bool kSigned = false;  // Its codes are signed bytes after all.
  static constexpr int kBlockBytes = ShapeOf(kOwn).bytes;
  static constexpr int kSpanBytes = kSpanWidth / ShapeOf(kOwn).width * kBlockBytes;
  static constexpr PartTable kBlocks = Multiples(kBlockBytes);

  static HWY_INLINE SpanScales Scales(const std::byte* span) {
    return {FromBlockStarts<kBlockBytes>(span, [](auto bits) HWY_ATTR { return WidenHalves(bits); }), {}};
  }
};

// Without VNNI, a product of two whole bytes would overflow its partial sum. So the codes stay signed, and
// their signs move to the inputs unless the CPU multiplies signed bytes.
struct Q80Spans : SpanFormat<BlockType::kQ80, kHasVnni ? 255 : 128, kHasVnni ? 128 : 0> {
  static constexpr bool kSigned = !kHasVnni;

  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    return hn::Xor(Gather<kBlocks, kFirst>(span + 2 + kHalf * kHalfWidth), hn::Set(kBytes, kBias));
  }
};

struct Q40Spans : SpanFormat<BlockType::kQ40, 15, 8> {
  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    return Nibbles<kHalf>(Gather<kBlocks, kFirst>(span + 2));
  }
};

struct Q50Spans : SpanFormat<BlockType::kQ50, 31, 16> {
  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    constexpr uint8_t kA = 2 * kHalf;
    constexpr uint8_t kB = kA + 1;
    const Bytes owners =
        hn::Dup128VecFromValues(kBytes, kA, kA, kA, kA, kA, kA, kA, kA, kB, kB, kB, kB, kB, kB, kB, kB);
    const Bytes bit =
        hn::Dup128VecFromValues(kBytes, 1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128);
    return WithFifthBit(Nibbles<kHalf>(Gather<kBlocks, kFirst>(span + 6)),
                        hn::TableLookupBytes(Gather<kBlocks, kFirst>(span + 2), owners), bit);
  }
};

struct Mxfp4Spans : SpanFormat<BlockType::kMxfp4, 24, 12> {
  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    const Bytes levels =
        hn::Add(hn::LoadDup128(kBytes, reinterpret_cast<const uint8_t*>(kMxfp4Levels.data())),
                hn::Set(kBytes, kBias));
    return hn::TableLookupBytes(levels, Nibbles<kHalf>(Gather<kBlocks, kFirst>(span + 1)));
  }

  // The two exponents whose scales would be subnormal, under 1e-38, give 0.
  static HWY_INLINE SpanScales Scales(const std::byte* span) {
    const auto power = [](auto starts) HWY_ATTR {
      constexpr hn::DFromV<decltype(starts)> kStarts;
      const auto exponents = hn::SaturatedSub(hn::And(starts, hn::Set(kStarts, 255)), hn::Set(kStarts, 1));
      return hn::BitCast(kPartTag,
                         hn::ShiftLeft<23>(hn::PromoteTo(hn::RebindToSigned<PartTag>(), exponents)));
    };
    return {FromBlockStarts<kBlockBytes>(span, power), {}};
  }
};

template <BlockType kOwn>
struct SpansWithMinima : SpanFormat<kOwn, kOwn == BlockType::kQ5K ? 31 : 15, 0> {
  static constexpr bool kHasMinima = true;
  static constexpr PartTable kLowBits = {0, 0, 32, 32, 64, 64, 96, 96};
  static constexpr PartTable kLowShifts = {0, 4, 0, 4, 0, 4, 0, 4};
  static constexpr PartTable kFifthBits = {0x01010101, 0x02020202, 0x04040404, 0x08080808,
                                           0x10101010, 0x20202020, 0x40404040, ~0x7F7F7F7F};

  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    constexpr bool kFiveBits = kOwn == BlockType::kQ5K;
    const std::byte* half = span + 16 + kHalf * kHalfWidth;
    const Bytes low = Field<kLowShifts, kFirst>(Gather<kLowBits, kFirst>(half + (kFiveBits ? 32 : 0)), 15);
    if (!kFiveBits) return low;
    return WithFifthBit(low, Gather<PartTable{}, kFirst>(half),
                        hn::BitCast(kBytes, InLanes<kFifthBits, kFirst>()));
  }

  static HWY_INLINE SpanScales Scales(const std::byte* span) {
    const SixBitFields fields(span + 4);
    return {Scaled(fields.factors.data(), span), Scaled(fields.minima.data(), span + 2)};
  }
};

struct Q6KSpans : SpanFormat<BlockType::kQ6K, 63, 32> {
  static constexpr bool kScalesHalves = true;
  static constexpr PartTable kLowBits = {0, 32, 0, 32, 64, 96, 64, 96};
  static constexpr PartTable kLowShifts = {0, 0, 4, 4, 0, 0, 4, 4};
  static constexpr PartTable kHighBits = {128, 128, 128, 128, 160, 160, 160, 160};
  static constexpr PartTable kHighShifts = {0, 2, 4, 6, 0, 2, 4, 6};

  template <int kFirst, int kHalf>
  static HWY_INLINE Bytes Codes(const std::byte* span) {
    const std::byte* half = span + kHalf * kHalfWidth;
    const Bytes high = Field<kHighShifts, kFirst>(Gather<kHighBits, kFirst>(half), 3);
    return hn::Or(Field<kLowShifts, kFirst>(Gather<kLowBits, kFirst>(half), 15),
                  hn::BitCast(kBytes, hn::ShiftLeft<4>(hn::BitCast(kInts, high))));
  }

  static HWY_INLINE SpanScales Scales(const std::byte* span) {
    constexpr hn::Full128<int8_t> kFactors;
    const auto stored = hn::LoadU(kFactors, reinterpret_cast<const int8_t*>(span + 192));
    const auto by_half =
        hn::Dup128VecFromValues(kFactors, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    std::array<int8_t, 2 * kPartsInSpan> factors;
    hn::StoreU(hn::TableLookupBytes(stored, by_half), kFactors, factors.data());
    return {Scaled(factors.data(), span + 208), Scaled(&factors[kPartsInSpan], span + 208)};
  }
};

// Calls visit(Format()) with the format of `type`. False if it has none.
template <typename Visit>
HWY_INLINE bool WithSpanFormat(BlockType type, const Visit& visit) {
  const auto among = [&](auto... formats)
                         HWY_ATTR { return ((type == formats.kType && (visit(formats), true)) || ...); };
  return among(Q80Spans(), Q40Spans(), Q50Spans(), Mxfp4Spans(), SpansWithMinima<BlockType::kQ4K>(),
               SpansWithMinima<BlockType::kQ5K>(), Q6KSpans());
}

// Adds a format's products of four codes and four inputs in each lane to a partial sum.
template <typename Format>
HWY_INLINE Ints AddCodes(Bytes codes, Ints x, Ints sum) {
  if constexpr (Format::kSigned && !kHasSignedDot) {
    const auto signs = hn::BitCast(kSignedBytes, codes);
    const auto turned = hn::IfNegativeThenNegOrUndefIfZero(signs, hn::BitCast(kSignedBytes, x));
    return AddQuads(hn::BitCast(kBytes, hn::Abs(signs)), hn::BitCast(kInts, turned), sum);
  } else {
    return AddQuads(codes, x, sum);
  }
}

// One token's inputs to a span. A BlockInput has these, [span][token].
struct InputSpan {
  // Where a half of a part is among the values: in the order of the codes' vectors.
  static constexpr int Place(int part, int half) {
    return part / kPartsInVector * kPartsInVector * kPartWidth +
           (half * kPartsInVector + part % kPartsInVector) * kHalfWidth;
  }

  std::array<int8_t, kSpanWidth> values;
  std::array<float, kPartsInSpan> scales;
  std::array<float, kPartsInSpan> sums;  // Of the values, scaled.
  // The sum of the values times -kBias: of each part, or with kScalesHalves of each of its halves.
  std::array<std::array<int32_t, kPartsInSpan>, 2> offsets;
};

// A line whose width is no multiple of a span's ends in a short one, which is read from a padded copy.
template <typename Format>
class ShortSpan {
 public:
  // As a scale of either kind, the padding is a normal number.
  ShortSpan() { bytes_.fill(std::byte{0x3C}); }

  void Pad(const std::byte* span, int64_t bytes) { std::memcpy(bytes_.data(), span, bytes); }
  const std::byte* data() const { return bytes_.data(); }

 private:
  std::array<std::byte, Format::kSpanBytes> bytes_;
};

// What the two kernels are asked for.
template <typename Format>
struct BlockProduct {
  BlockProduct(const BlockInput& input, const std::byte* lines, const Rows& out, bool overwrites)
      : x(reinterpret_cast<const InputSpan*>(input.data)),
        width(input.width),
        line_bytes(width / kPartWidth * Format::kSpanBytes / kPartsInSpan),
        weights(lines),
        y(out),
        overwrite(overwrites) {}

  const InputSpan* Input(int64_t span, int64_t token) const { return x + span * y.count + token; }
  const std::byte* Weights(int64_t line, int64_t span) const {
    return weights + line * line_bytes + span * Format::kSpanBytes;
  }
  bool IsShort(int64_t span) const { return kMayEndShort && (span + 1) * kSpanWidth > width; }
  int64_t short_bytes() const { return kMayEndShort ? line_bytes % Format::kSpanBytes : 0; }

  static constexpr bool kMayEndShort = Format::kBlockBytes < Format::kSpanBytes;

  const InputSpan* x;
  int64_t width;
  int64_t line_bytes;
  const std::byte* weights;
  Rows y;
  bool overwrite;
};

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
