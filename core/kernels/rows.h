#pragma once

#include <cstdint>

namespace ballast {

// A view of f32 activations: one row for each token.
struct Rows {
  float* data = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;

  float* operator[](int64_t row) const { return data + row * stride; }
  Rows Columns(int64_t first, int64_t columns) const { return {data + first, count, columns, stride}; }
  Rows Slice(int64_t first, int64_t rows) const { return {data + first * stride, rows, width, stride}; }
};

}  // namespace ballast
