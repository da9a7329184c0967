// Reading the codes and planes of quantized checkpoints into vectors. Highway compiles it once for each
// instruction set, hence the toggling guard.

#if defined(BALLAST_KERNELS_PLANAR_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BALLAST_KERNELS_PLANAR_CODES_INL
#undef BALLAST_KERNELS_PLANAR_CODES_INL
#else
#define BALLAST_KERNELS_PLANAR_CODES_INL
#endif

#include <array>
#include <cstring>

#include "core/kernels/block_types.h"
#include "core/kernels/planar_lines.h"
#include "core/kernels/unaligned.h"
#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {

// The most columns that WidenZeros() takes.
inline constexpr int64_t kMostWidened = 2048;

inline constexpr hn::Rebind<uint32_t, Tag> kWords;
inline constexpr hn::Rebind<int32_t, Tag> kIntegers;
using Words = hn::Vec<decltype(kWords)>;

// Where each of 16 columns lies in its word.
using Shifts = std::array<uint32_t, 16>;
inline constexpr Shifts kInOrder = {0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
inline constexpr Shifts kAwqOrder = {0, 16, 4, 20, 8, 24, 12, 28, 0, 16, 4, 20, 8, 24, 12, 28};

template <typename T>
HWY_INLINE T ReadAt(const std::byte* from, int64_t index) {
  return ReadUnaligned<T>(from + index * sizeof(T));
}

// `count` elements from `at`, one in each lane. It reads no further, since what follows may not be pinned.
template <typename T>
HWY_INLINE auto LoadAt(const std::byte* from, int64_t at, int64_t count) {
  const hn::Rebind<T, Tag> tag;
  if (count >= kLanes) return hn::LoadU(tag, reinterpret_cast<const T*>(from) + at);
  std::array<T, kLanes> padded{};
  std::memcpy(padded.data(), from + at * sizeof(T), count * sizeof(T));
  return hn::LoadU(tag, padded.data());
}

HWY_INLINE Vector AsNumbers(Words codes) { return hn::ConvertTo(kTag, hn::BitCast(kIntegers, codes)); }

// `at` starts a word, or half of one if a vector has only four lanes.
HWY_INLINE Words Nibbles(const std::byte* row, int64_t at, int64_t count, const Shifts& shifts) {
  Words words = hn::Set(kWords, ReadAt<uint32_t>(row, at >> 3));
  if constexpr (kLanes > 8) {
    if (count > 8)
      words =
          hn::IfThenElse(hn::FirstN(kWords, 8), words, hn::Set(kWords, ReadAt<uint32_t>(row, (at >> 3) + 1)));
  }
  const Words by = hn::LoadU(kWords, shifts.data() + (kLanes < 8 ? at & 7 : 0));
  return hn::And(hn::Shr(words, by), hn::Set(kWords, 15));
}

// What the result of Codes() must be multiplied by. That is done to the scale, which saves a product.
constexpr float UnitOf(Packing packing) {
  if (packing == Packing::kFp8) return 0x1p8F;
  return packing == Packing::kFp4 ? 0x1p-25F : 1;
}

// With a zero before its exponent, an E4M3 is the leading bits of an f16. The largest is not a number.
HWY_INLINE Vector FromFp8(const std::byte* row, int64_t at, int64_t count) {
  const hn::Rebind<uint16_t, Tag> tag;
  const auto extended = hn::PromoteTo(hn::Rebind<int16_t, Tag>(), LoadAt<int8_t>(row, at, count));
  const auto bits = hn::And(hn::ShiftLeft<7>(hn::BitCast(tag, extended)), hn::Set(tag, 0xBF80));
  const Vector values = hn::PromoteTo(kTag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
  return hn::Or(values, hn::VecFromMask(kTag, hn::Eq(hn::Abs(values), hn::Set(kTag, 1.875F))));
}

// `count` columns of a row, from `at`, before their zero point and scale.
template <Packing kPacking>
HWY_INLINE Vector Codes(const std::byte* row, int64_t at, int64_t count, int64_t place) {
  using enum Packing;
  if constexpr (kPacking == kGptq4 || kPacking == kGptq8) {
    constexpr int kBits = BitsOf(kPacking);
    const Words moved = hn::ShiftRightSame(LoadAt<uint32_t>(row, at, count), static_cast<int>(place) * kBits);
    return AsNumbers(hn::And(moved, hn::Set(kWords, (1 << kBits) - 1)));
  } else if constexpr (kPacking == kAwq4 || kPacking == kPacked4) {
    return AsNumbers(Nibbles(row, at, count, kPacking == kAwq4 ? kAwqOrder : kInOrder));
  } else if constexpr (kPacking == kPacked8) {
    return AsNumbers(hn::PromoteTo(kWords, LoadAt<uint8_t>(row, at, count)));
  } else if constexpr (kPacking == kInt8) {
    return hn::ConvertTo(kTag, hn::PromoteTo(kIntegers, LoadAt<int8_t>(row, at, count)));
  } else if constexpr (kPacking == kFp8) {
    return FromFp8(row, at, count);
  } else {
    const auto levels = hn::LoadDup128(hn::Repartition<int8_t, Tag>(), kMxfp4Levels.data());
    const auto found = hn::TableLookupBytes(levels, Nibbles(row, at, count, kInOrder));
    return AsNumbers(hn::ShiftLeft<24>(found));
  }
}

// A row's scales from `first`, as f32.
inline void WidenScales(PlaneElement element, const std::byte* row, int64_t first, int64_t size, float* out) {
  const auto widen = [&](auto type) HWY_ATTR {
    const auto* from = reinterpret_cast<const decltype(type)*>(row) + first;
    ForEachVector(size, [&](int64_t at, int64_t count)
                            HWY_ATTR { hn::StoreU(LoadWide(from + at, count), kTag, out + at); });
  };
  if (element == PlaneElement::kF32) widen(float{});
  if (element == PlaneElement::kF16) widen(hwy::float16_t{});
  if (element == PlaneElement::kBF16) widen(hwy::bfloat16_t{});
}

// One of them in every lane.
HWY_INLINE Vector ScaleAt(PlaneElement element, const std::byte* row, int64_t group) {
  const auto from_bits = [](uint32_t bits) HWY_ATTR { return hn::BitCast(kTag, hn::Set(kWords, bits)); };
  if (element == PlaneElement::kF32) return from_bits(ReadAt<uint32_t>(row, group));
  if (element == PlaneElement::kExponent) return from_bits(uint32_t{ReadAt<uint8_t>(row, group)} << 23);
  if (element == PlaneElement::kBF16) return from_bits(uint32_t{ReadAt<uint16_t>(row, group)} << 16);
  const auto bits = hn::Set(hn::Rebind<uint16_t, Tag>(), ReadAt<uint16_t>(row, group));
  return hn::PromoteTo(kTag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
}

// The zero point of a group of an output-major line.
template <Packing kPacking>
HWY_INLINE float ZeroAt(PlaneElement element, const CodedLine& line, int64_t group) {
  constexpr int kBits = BitsOf(kPacking);
  constexpr int kUsual =
      kPacking == Packing::kPacked4 || kPacking == Packing::kPacked8 ? 1 << (kBits - 1) : 0;
  if (line.zeros == nullptr) return kUsual;
  if (element == PlaneElement::kSigned) return static_cast<float>(kUsual + ReadAt<int8_t>(line.zeros, group));
  return static_cast<float>(ReadAt<uint32_t>(line.zeros, group) >> (line.place * kBits) &
                            ((1U << kBits) - 1));
}

// The zero points of an input-major line, in `size` columns from `first`, which starts a word.
template <Packing kPacking>
void WidenZeros(PlaneElement element, const std::byte* row, int64_t first, int64_t size, float* out) {
  constexpr int64_t kInWord = 32 / BitsOf(kPacking);
  constexpr uint32_t kOnes = kInWord == 8 ? 0x11111111 : 0x01010101;
  constexpr Packing kOfGptq = kInWord == 8 ? Packing::kPacked4 : Packing::kPacked8;
  constexpr Packing kOfZeros = kPacking == Packing::kAwq4 ? kPacking : kOfGptq;
  const uint32_t added = element == PlaneElement::kCodesLessOne ? kOnes : 0;
  std::array<uint32_t, kMostWidened / kInWord> words;
  const int64_t count = CeilDiv(size, kInWord);
  for (int64_t i = 0; i < count; ++i) words[i] = ReadAt<uint32_t>(row, first / kInWord + i) + added;
  const auto* codes = reinterpret_cast<const std::byte*>(words.data());
  ForEachVector(size, [&](int64_t at, int64_t lanes)
                          HWY_ATTR { hn::StoreU(Codes<kOfZeros>(codes, at, lanes, 0), kTag, out + at); });
}

// Calls visit(std::integral_constant<Packing, packing>()).
template <Packing kFirst = Packing::kGptq4, typename Visit>
HWY_INLINE void WithPacking(Packing packing, const Visit& visit) {
  if (packing == kFirst) {
    visit(std::integral_constant<Packing, kFirst>());
  } else if constexpr (kFirst != Packing::kFp4) {
    WithPacking<static_cast<Packing>(static_cast<int>(kFirst) + 1)>(packing, visit);
  }
}

}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
