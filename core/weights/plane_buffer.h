#pragma once

#include <cstddef>
#include <cstdint>

#include "core/memory/memory_manager.h"
#include "core/os/anonymous_buffer.h"
#include "core/weights/paged_weights.h"
#include "core/weights/weight_layout.h"
#include "core/weights/weight_slice.h"

namespace ballast {

// The most rows in one slice of a weight on the host.
int64_t RowsInHostSlice(const WeightEntry& weight);

// Where a slice on the host has its parts of its planes. Planes are paged as values are, but lie on other
// pages, and pinning all at once would need a window of twice the size. So their parts, which are small, are
// copied here first.
class PlaneBuffer {
 public:
  // What it holds, with the layout's own record of its planes.
  static int64_t HeldBytes(const WeightLayout& layout, bool on_gpu);

  PlaneBuffer(const WeightLayout& layout, bool on_gpu, MemoryManager& memory);

  int64_t bytes() const { return charge_.bytes(); }

  // The planes of `rows` of a range from its `first`, until the next call. They are consecutive extents from
  // `extent`. A range's slices are asked for in order, from its first.
  PlaneSlices Fill(const WeightEntry& weight, const Matrix::Range& range, int64_t first, int64_t rows,
                   PagedWeights& paged, size_t extent);

 private:
  const Reservation charge_;
  AnonymousBuffer buffer_;
};

}  // namespace ballast
