#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/formats/encoding.h"
#include "core/formats/planes.h"
#include "core/formats/reordering.h"
#include "core/os/file.h"

namespace ballast {

// Where a matrix lies, and how it is stored. Encoding says what lines and rows are.
struct Matrix {
  // Consecutive rows, which lie side by side in one file.
  struct Range {
    std::shared_ptr<const File> file;
    int64_t offset = 0;
    int64_t rows = 0;
    // They cover just these rows. If the range is a whole stack, each expert has an equal run of each.
    std::vector<Plane> planes;
  };

  // One that lies in a single range.
  static Matrix At(std::shared_ptr<const File> file, int64_t offset, const Encoding& encoding, int64_t lines,
                   int64_t width) {
    return {&encoding, lines, width, {{std::move(file), offset, encoding.Rows(lines)}}};
  }

  int64_t rows() const { return encoding->Rows(lines); }
  int64_t row_bytes() const { return encoding->RowBytes(width); }
  // With its planes.
  int64_t bytes() const {
    int64_t sum = rows() * row_bytes();
    for (const Range& range : ranges) {
      for (const Plane& plane : range.planes) sum += plane.bytes();
    }
    return sum;
  }
  bool has_planes() const { return !ranges.empty() && !ranges[0].planes.empty(); }

  const Encoding* encoding = &Encoding::Opaque();
  int64_t lines = 0;
  int64_t width = 0;
  std::vector<Range> ranges;  // Together they have all its rows, in order.
  // Of a stack, these count within one expert.
  Reordering line_order;
  Reordering column_order;
};

}  // namespace ballast
