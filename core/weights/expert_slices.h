#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/base/units.h"
#include "core/formats/matrix.h"
#include "core/weights/stored_slice.h"

namespace ballast {

// Experts are read and multiplied in slices with at most this of values, so that the smallest budget does not
// depend on their size. It is fixed, so that answers never depend on the budget.
inline constexpr int64_t kExpertSliceBytes = 4 * kMiB;

// Calls visit(slice) in order, for one expert of a stack of `count`. A slice's rows are counted within the
// expert. Every expert is cut in the same way.
template <typename Visit>
void ForEachExpertSlice(const Matrix& stack, int64_t count, int64_t expert, const Visit& visit) {
  const int64_t row_bytes = stack.row_bytes();
  const auto cut = [&](const StoredSlice& whole) {
    const int64_t rows = whole.rows();
    const int64_t at_once = CeilDiv(rows, CeilDiv(rows, std::max<int64_t>(kExpertSliceBytes / row_bytes, 1)));
    for (int64_t done = 0; done < rows; done += at_once)
      visit(whole.Narrow(done, std::min(at_once, rows - done)));
  };
  if (stack.ranges.size() == 1) {
    cut(StoredSlice(stack.ranges[0], row_bytes, 0, expert, count));
    return;
  }
  const size_t each = stack.ranges.size() / count;
  for (int64_t first_row = 0;
       const Matrix::Range& range : std::span(stack.ranges).subspan(expert * each, each)) {
    cut(StoredSlice(range, row_bytes, first_row));
    first_row += range.rows;
  }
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
  int64_t largest_slice = 0;  // On a GPU,
  int64_t largest_read = 0;   // and on the host.
};

}  // namespace ballast
