#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/formats/encoding.h"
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
  };

  // One that lies in a single range.
  static Matrix At(std::shared_ptr<const File> file, int64_t offset, const Encoding& encoding, int64_t lines,
                   int64_t width) {
    return {&encoding, lines, width, {{std::move(file), offset, encoding.Rows(lines)}}};
  }

  int64_t rows() const { return encoding->Rows(lines); }
  int64_t row_bytes() const { return encoding->RowBytes(width); }
  int64_t bytes() const { return rows() * row_bytes(); }

  const Encoding* encoding = &Encoding::Opaque();
  int64_t lines = 0;
  int64_t width = 0;
  std::vector<Range> ranges;  // Together they have all its rows, in order.
  Reordering line_order;
  Reordering column_order;
};

}  // namespace ballast
