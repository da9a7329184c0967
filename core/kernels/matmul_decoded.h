#pragma once

#include <cstdint>
#include <functional>

#include "core/kernels/matmul.h"

namespace ballast {

// A rectangle of a matrix, for its decoder to fill. It is counted from the first line and column of what is
// being multiplied. A line is an output's weights, or an input's if the matrix is input-major.
struct Panel {
  static constexpr int64_t kLines = 24;
  static constexpr int64_t kColumns = 256;

  int64_t first_line = 0;    // A multiple of kLines.
  int64_t lines = 0;         // kLines, but for the last.
  int64_t first_column = 0;  // A multiple of kColumns.
  int64_t columns = 0;       // kColumns, but for the last.
  float* values = nullptr;   // [lines][columns], on a 64-byte boundary.
};

// It is called on any thread of the team, and must not throw.
using PanelDecoder = std::function<void(const Panel&)>;

// The general product, for weights in any encoding: it decodes a panel at a time, and multiplies that in f32
// while it is in the L1 cache. `product.weights` and `product.dtype` are not used. For many tokens, `packed`
// and `first_input` are as MultiplyPacked() takes them; for few, `packed` is null.
void MultiplyDecoded(const Product& product, const PanelDecoder& decode, const PackedInput* packed,
                     int64_t first_input);

}  // namespace ballast
