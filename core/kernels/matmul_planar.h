#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/kernels/matmul.h"
#include "core/kernels/planar_lines.h"

namespace ballast {

// Fills in where consecutive lines are, from one that is a multiple of 8. It is called on any thread of the
// team, and must not throw.
using LineFinder = std::function<void(int64_t first_line, std::span<CodedLine> lines)>;

inline constexpr int64_t kStreamedColumns = 16;

// Whether StreamCodedLines() takes a matrix of that width. An output-major one's groups must be consecutive
// columns, and a multiple of kStreamedColumns.
bool CanStream(const CodedForm& form, int64_t width);

// The product with a quantized checkpoint's matrix for a few tokens, in f32. Codes are decoded in registers,
// since writing a panel and reading it back would take longer than the product. An output's bits do not
// depend on the threads or the other tokens.
void StreamCodedLines(const Product& product, const CodedForm& form, const LineFinder& find);

}  // namespace ballast
