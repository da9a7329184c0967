#include "core/kernels/planar_lines.h"

#include <algorithm>
#include <array>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/planar_lines.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/planar_codes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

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
      WidenZeros<kPacking>(form.zeros, line.zeros, first, columns, zeros.data());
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
  WithPacking(form.packing,
              [&](auto packing) HWY_ATTR { DecodeAs<decltype(packing)::value>(form, lines, panel); });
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
