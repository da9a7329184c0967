#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/device/accelerator.h"

namespace ballast {

// Some whole rows of a matrix. Where slices begin and end depends on the matrix and the kind of device, and
// never on the budget, so neither do the bits of a product.
struct WeightSlice {
  int64_t first_row = 0;
  int64_t rows = 0;
  const std::byte* data = nullptr;  // On a GPU it is a handle, which is `offset` into `buffer`.
  const Buffer* buffer = nullptr;   // Null on the host.
  int64_t offset = 0;
};

using SliceVisitor = std::function<void(const WeightSlice&)>;

}  // namespace ballast
