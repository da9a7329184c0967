#include "core/kernels/planar_lines.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/kernels/block_types.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/planar_lines.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint32_t, Tag> kWords;
constexpr hn::Rebind<int32_t, Tag> kIntegers;
using Words = hn::Vec<decltype(kWords)>;

// Where each of 16 columns lies in its word.
using Shifts = std::array<uint32_t, 16>;
constexpr Shifts kInOrder = {0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28};
constexpr Shifts kAwqOrder = {0, 16, 4, 20, 8, 24, 12, 28, 0, 16, 4, 20, 8, 24, 12, 28};

template <typename T>
HWY_INLINE T ReadAt(const std::byte* from, int64_t index) {
  T value;
  std::memcpy(&value, from + index * sizeof(T), sizeof(T));
  return value;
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

// An E4M3 has the layout of an f16's leading bits, but for one more in the exponent. That is set only if the
// rest are all ones, which is not a number in either.
HWY_INLINE Vector FromFp8(const std::byte* row, int64_t at, int64_t count) {
  const hn::Rebind<uint16_t, Tag> tag;
  const auto extended = hn::PromoteTo(hn::Rebind<int16_t, Tag>(), LoadAt<int8_t>(row, at, count));
  const auto bits = hn::And(hn::ShiftLeft<7>(hn::BitCast(tag, extended)), hn::Set(tag, 0xBF80));
  const auto carried = hn::And(hn::Add(bits, hn::Set(tag, 0x80)), hn::Set(tag, 0x4000));
  return hn::PromoteTo(kTag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), hn::Or(bits, carried)));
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
void WidenScales(PlaneElement element, const std::byte* row, int64_t first, int64_t size, float* out) {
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

// The zero points of an input-major line, in the panel's columns.
template <Packing kPacking>
void WidenZeros(PlaneElement element, const std::byte* row, const Panel& panel, float* out) {
  constexpr int64_t kInWord = 32 / BitsOf(kPacking);
  constexpr uint32_t kOnes = kInWord == 8 ? 0x11111111 : 0x01010101;
  constexpr Packing kOfGptq = kInWord == 8 ? Packing::kPacked4 : Packing::kPacked8;
  constexpr Packing kOfZeros = kPacking == Packing::kAwq4 ? kPacking : kOfGptq;
  const uint32_t added = element == PlaneElement::kCodesLessOne ? kOnes : 0;
  std::array<uint32_t, Panel::kColumns / kInWord> words{};
  for (int64_t i = 0; i < CeilDiv(panel.columns, kInWord); ++i)
    words[i] = ReadAt<uint32_t>(row, panel.first_column / kInWord + i) + added;
  for (int64_t at = 0; at < panel.columns; at += kLanes)
    hn::StoreU(Codes<kOfZeros>(reinterpret_cast<const std::byte*>(words.data()), at, kLanes, 0), kTag,
               out + at);
}

template <Packing kPacking>
HWY_FLATTEN void DecodeInputMajor(const CodedForm& form, std::span<const CodedLine> lines,
                                  const Panel& panel) {
  HWY_ALIGN std::array<float, Panel::kColumns> scales;
  HWY_ALIGN std::array<float, Panel::kColumns> zeros;
  const std::byte* widened = nullptr;
  const int64_t first = panel.first_column;
  const int64_t columns = panel.columns;
  float* out = panel.values;
  for (const CodedLine line : lines) {
    if (line.scales != widened) {
      widened = line.scales;
      WidenScales(form.scales, line.scales, first, columns, scales.data());
      WidenZeros<kPacking>(form.zeros, line.zeros, panel, zeros.data());
    }
    ForEachVector(columns, [&](int64_t at, int64_t count) HWY_ATTR {
      const Vector steps =
          hn::Sub(Codes<kPacking>(line.codes, first + at, count, line.place), hn::Load(kTag, &zeros[at]));
      Store(hn::Mul(steps, hn::Load(kTag, &scales[at])), out + at, count);
    });
    out += columns;
  }
}

// For groups of consecutive columns that start at whole words.
template <Packing kPacking>
HWY_FLATTEN void DecodeRuns(const CodedForm form, std::span<const CodedLine> lines, const Panel& panel) {
  constexpr bool kFloating = kPacking == Packing::kFp8 || kPacking == Packing::kFp4;
  const int64_t first = panel.first_column;
  const int64_t end = first + panel.columns;
  const int64_t first_group = first / form.group_width;
  float* out = panel.values;
  for (const CodedLine line : lines) {
    for (int64_t group = first_group, start = first; start < end; ++group) {
      const int64_t stop = std::min((group + 1) * form.group_width, end);
      const Vector scale = hn::Mul(ScaleAt(form.scales, line.scales, group), hn::Set(kTag, UnitOf(kPacking)));
      const Vector zero = hn::Set(kTag, kFloating ? 0 : ZeroAt<kPacking>(form.zeros, line, group));
      ForEachVector(stop - start, [&](int64_t at, int64_t count) HWY_ATTR {
        const Vector codes = Codes<kPacking>(line.codes, start + at, count, 0);
        Store(hn::Mul(kFloating ? codes : hn::Sub(codes, zero), scale), out + at, count);
      });
      out += stop - start;
      start = stop;
    }
  }
}

// For any other groups: each column looks its own up.
template <Packing kPacking>
void DecodeScattered(const CodedForm& form, std::span<const CodedLine> lines, const Panel& panel) {
  HWY_ALIGN std::array<int32_t, Panel::kColumns> groups{};
  const std::span used(groups.data(), panel.columns);
  for (int64_t column = panel.first_column; int32_t& group : used) {
    const int64_t given = form.column_groups == nullptr ? column / form.group_width
                                                        : ReadAt<int32_t>(form.column_groups, column);
    group = static_cast<int32_t>(std::clamp<int64_t>(given, 0, form.groups - 1));
    ++column;
  }
  const auto [least, most] = std::ranges::minmax(used);
  for (int32_t& group : used) group -= least;

  static_assert(kMostIndexedGroups >= Panel::kColumns);
  std::array<float, kMostIndexedGroups> scales;
  std::array<float, kMostIndexedGroups> zeros;
  float* out = panel.values;
  for (const CodedLine line : lines) {
    WidenScales(form.scales, line.scales, least, most - least + 1, scales.data());
    const bool own_zeros = line.zeros != nullptr;
    for (int32_t i = 0; i <= (own_zeros ? most - least : 0); ++i)
      zeros[i] = ZeroAt<kPacking>(form.zeros, line, least + i);
    ForEachVector(panel.columns, [&](int64_t at, int64_t count) HWY_ATTR {
      const auto index = hn::Load(kIntegers, &groups[at]);
      const Vector zero = own_zeros ? hn::GatherIndex(kTag, zeros.data(), index) : hn::Set(kTag, zeros[0]);
      const Vector scale =
          hn::Mul(hn::GatherIndex(kTag, scales.data(), index), hn::Set(kTag, UnitOf(kPacking)));
      const Vector codes = Codes<kPacking>(line.codes, panel.first_column + at, count, 0);
      Store(hn::Mul(hn::Sub(codes, zero), scale), out + at, count);
    });
    out += panel.columns;
  }
}

template <Packing kPacking>
void DecodeAs(const CodedForm& form, std::span<const CodedLine> lines, const Panel& panel) {
  if constexpr (IsInputMajor(kPacking)) {
    DecodeInputMajor<kPacking>(form, lines, panel);
  } else if (form.column_groups == nullptr && (form.groups == 1 || form.group_width % 8 == 0)) {
    DecodeRuns<kPacking>(form, lines, panel);
  } else {
    DecodeScattered<kPacking>(form, lines, panel);
  }
}

void DecodeAny(const CodedForm& form, std::span<const CodedLine> lines, const Panel& panel) {
  using enum Packing;
  // In the order of the packings.
  constexpr std::array kDecoders = {DecodeAs<kGptq4>,   DecodeAs<kGptq8>, DecodeAs<kAwq4>, DecodeAs<kPacked4>,
                                    DecodeAs<kPacked8>, DecodeAs<kInt8>,  DecodeAs<kFp8>,  DecodeAs<kFp4>};
  kDecoders[static_cast<size_t>(form.packing)](form, lines, panel);
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(DecodeAny);

void DecodeLines(const CodedForm& form, std::span<const CodedLine> lines, const Panel& panel) {
  HWY_DYNAMIC_DISPATCH(DecodeAny)(form, lines, panel);
}

}  // namespace ballast
#endif
