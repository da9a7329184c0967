#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/base/units.h"
#include "core/formats/matrix.h"

namespace ballast {

// Experts are read and multiplied in slices of at most this, so that the smallest budget does not depend on
// their size. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kExpertSliceBytes = 4 * kMiB;

// Some whole rows of one expert's matrix, in their file.
struct ExpertSlice {
  const File* file = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
  int64_t first_row = 0;  // Within the expert.
  int64_t rows = 0;
};

// Calls visit(slice) in order, for one expert of a stack of `count`. Every expert is cut in the same way.
template <typename Visit>
void ForEachExpertSlice(const Matrix& stack, int64_t count, int64_t expert, const Visit& visit) {
  const int64_t row_bytes = stack.row_bytes();
  int64_t first_row = 0;
  const auto cut = [&](const File* file, int64_t offset, int64_t rows) {
    const int64_t at_once = CeilDiv(rows, CeilDiv(rows, std::max<int64_t>(kExpertSliceBytes / row_bytes, 1)));
    for (int64_t done = 0; done < rows; done += at_once) {
      const int64_t own = std::min(at_once, rows - done);
      visit(ExpertSlice{file, offset + done * row_bytes, own * row_bytes, first_row + done, own});
    }
    first_row += rows;
  };
  if (stack.ranges.size() == 1) {
    const int64_t rows = stack.rows() / count;
    cut(stack.ranges[0].file.get(), stack.ranges[0].offset + expert * rows * row_bytes, rows);
    return;
  }
  const size_t each = stack.ranges.size() / count;
  for (const Matrix::Range& range : std::span(stack.ranges).subspan(expert * each, each))
    cut(range.file.get(), range.offset, range.rows);
}

// What one expert of a layer takes.
struct ExpertSizes {
  ExpertSizes() = default;
  ExpertSizes(const Matrix& up, const Matrix& down, int64_t count);
  // Makes each the larger of its own and the other's.
  void Cover(const ExpertSizes& other);
  // What an open mixture with so many experts in a layer holds on the host, to read those that it does not
  // keep.
  int64_t WindowBytes(int64_t count) const;

  int64_t stored = 0;
  int64_t on_host = 0;  // In a slot, with each slice's padding.
  int64_t on_gpu = 0;
  int64_t largest_slice = 0;
};

// Libraries choose a GPU's kernels by alignment, up to this.
inline constexpr int64_t kGpuSliceAlignment = 256;

}  // namespace ballast
