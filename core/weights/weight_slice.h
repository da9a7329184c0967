#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/device/accelerator.h"
#include "core/formats/planes.h"

namespace ballast {

// Some whole rows of a matrix. Where slices begin and end depends on the matrix and the kind of device, and
// never on the budget, so neither do the bits of a product.
struct WeightSlice {
  // `count` of its rows, from its own `first`.
  WeightSlice Narrow(int64_t first, int64_t count, int64_t row_bytes) const {
    WeightSlice part{first_row + first, count, data + first * row_bytes, buffer, offset + first * row_bytes};
    for (size_t role = 0; role < kPlaneRoles; ++role)
      part.planes.all[role] = planes.all[role].Narrow(first, count);
    return part;
  }

  int64_t first_row = 0;
  int64_t rows = 0;
  const std::byte* data = nullptr;  // On a GPU it is a handle, which is `offset` into `buffer`.
  const Buffer* buffer = nullptr;   // Null on the host.
  int64_t offset = 0;
  PlaneSlices planes;
};

using SliceVisitor = std::function<void(const WeightSlice&)>;

}  // namespace ballast
