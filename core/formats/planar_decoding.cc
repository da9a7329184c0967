#include "core/formats/planar_decoding.h"

#include <algorithm>
#include <array>

#include "core/kernels/matmul_planar.h"
#include "core/kernels/planar_lines.h"
#include "core/kernels/unaligned.h"

namespace ballast {
namespace {

// Follows a plane down consecutive rows of values, which takes no division for each.
class PlaneWalk {
 public:
  PlaneWalk(const PlaneSlice& plane, int64_t row)
      : form_(plane.form),
        row_(plane ? plane.RowFor(row) : nullptr),
        place_(plane && form_.rows_sharing > 0 ? (plane.lead + row) % form_.rows_sharing : 0) {}

  const std::byte* row() const { return row_; }
  // Of the current row of values, among those that share it.
  int64_t place() const { return place_; }

  void Advance() {
    if (++place_ != form_.rows_sharing) return;
    place_ = 0;
    row_ += form_.row_bytes;
  }

 private:
  const PlaneForm& form_;
  const std::byte* row_;
  int64_t place_;
};

CodedForm CodedFormOf(const Encoding& encoding, int64_t width, const PlaneSlices& planes) {
  const PlaneForm& scales = planes[PlaneRole::kScales].form;
  const PlaneSlice& groups = planes[PlaneRole::kGroups];
  return {.packing = *encoding.planar(),
          .scales = scales.element,
          .zeros = planes[PlaneRole::kZeros].form.element,
          .groups = CeilDiv(width, scales.columns_sharing),
          .group_width = scales.columns_sharing,
          .column_groups = groups && !encoding.input_major ? groups.data : nullptr};
}

// Fills in `lines` for a slice's from `first_line`, which starts a row.
void FindLines(const Encoding& encoding, int64_t width, const std::byte* rows, const PlaneSlices& planes,
               int64_t first_line, std::span<CodedLine> lines) {
  const PlaneSlice& scales = planes[PlaneRole::kScales];
  const PlaneSlice& zeros = planes[PlaneRole::kZeros];
  const PlaneSlice& groups = planes[PlaneRole::kGroups];
  const int64_t row_bytes = encoding.RowBytes(width);
  const int64_t first_row = first_line / encoding.lines_in_row;
  PlaneWalk of_scales(scales, first_row);
  PlaneWalk of_zeros(zeros, first_row);
  rows += first_row * row_bytes;
  for (int64_t place = 0; CodedLine& line : lines) {
    line = {rows, of_scales.row(), of_zeros.row(), encoding.input_major ? place : of_zeros.place()};
    if (++place < encoding.lines_in_row) continue;
    place = 0;
    rows += row_bytes;
    of_scales.Advance();
    of_zeros.Advance();
  }
  if (!encoding.input_major || !groups) return;

  // The file was checked when it was opened, but it can change under its mapping.
  for (int64_t index = first_line; CodedLine& line : lines) {
    const auto given = ReadUnaligned<int32_t>(groups.data + sizeof(int32_t) * index++);
    const int64_t group = std::clamp<int64_t>(given, 0, scales.rows - 1);
    line.scales += group * scales.form.row_bytes;
    line.zeros += group * zeros.form.row_bytes;
  }
}

}  // namespace

void DecodePlanar(const Encoding& encoding, int64_t width, const std::byte* rows, const PlaneSlices& planes,
                  const Panel& panel) {
  std::array<CodedLine, Panel::kLines> storage;
  const std::span lines(storage.data(), panel.lines);
  FindLines(encoding, width, rows, planes, panel.first_line, lines);
  DecodeLines(CodedFormOf(encoding, width, planes), lines, panel);
}

void MultiplyPlanar(const Product& product, const Encoding& encoding, const std::byte* rows,
                    const PlaneSlices& planes, const PackedInput* packed, int64_t first_input) {
  const int64_t width = product.input_major ? product.y.width : product.x.width;
  const CodedForm form = CodedFormOf(encoding, width, planes);
  // References spare the functions an allocation.
  if (packed == nullptr && CanStream(form, width)) {
    const auto find = [&](int64_t first_line, std::span<CodedLine> lines) {
      FindLines(encoding, width, rows, planes, first_line, lines);
    };
    StreamCodedLines(product, form, std::cref(find));
  } else {
    const auto decode = [&](const Panel& panel) { DecodePlanar(encoding, width, rows, planes, panel); };
    MultiplyDecoded(product, std::cref(decode), packed, first_input);
  }
}

}  // namespace ballast
