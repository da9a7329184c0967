#include "core/formats/planar_decoding.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/kernels/planar_lines.h"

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

}  // namespace

void DecodePlanar(const Encoding& encoding, int64_t width, const std::byte* rows, const PlaneSlices& planes,
                  const Panel& panel) {
  const PlaneSlice& scales = planes[PlaneRole::kScales];
  const PlaneSlice& zeros = planes[PlaneRole::kZeros];
  const PlaneSlice& groups = planes[PlaneRole::kGroups];
  const int64_t row_bytes = encoding.RowBytes(width);
  const int64_t first_row = panel.first_line / encoding.lines_in_row;

  std::array<CodedLine, Panel::kLines> storage;
  const std::span lines(storage.data(), panel.lines);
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

  CodedForm form{.packing = *encoding.planar(), .scales = scales.form.element, .zeros = zeros.form.element};
  if (!encoding.input_major) {
    form.group_width = scales.form.columns_sharing;
    form.groups = CeilDiv(width, form.group_width);
    form.column_groups = groups ? groups.data : nullptr;
  } else if (groups) {
    // The file was checked when it was opened, but it can change under its mapping.
    for (int64_t index = panel.first_line; CodedLine& line : lines) {
      int32_t given = 0;
      std::memcpy(&given, groups.data + sizeof(given) * index++, sizeof(given));
      const int64_t group = std::clamp<int64_t>(given, 0, scales.rows - 1);
      line.scales += group * scales.form.row_bytes;
      line.zeros += group * zeros.form.row_bytes;
    }
  }
  DecodeLines(form, lines, panel);
}

}  // namespace ballast
