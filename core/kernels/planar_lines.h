#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/kernels/matmul_decoded.h"
#include "core/kernels/packings.h"

namespace ballast {

// Where the stored rows that one line needs begin, at any alignment.
struct CodedLine {
  const std::byte* codes = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* zeros = nullptr;  // Null if there is no such plane.
  // Which code of a word is this line's, where a word has several lines: in GPTQ's codes, and in the zero
  // points of an output-major matrix.
  int64_t place = 0;
};

// What the lines of a matrix have in common. An input-major line has a scale and a zero point for each
// column, and any other has them for each group of columns.
struct CodedForm {
  Packing packing = Packing::kInt8;
  PlaneElement scales = PlaneElement::kF32;
  PlaneElement zeros = PlaneElement::kCodes;
  int64_t groups = 0;
  int64_t group_width = 0;
  // If it is not null, each column's group as an int32. There are then at most kMostIndexedGroups, and an
  // index outside them counts as the nearest.
  const std::byte* column_groups = nullptr;
};

// Fills the panel's columns of each of `lines`, which are the panel's own.
void DecodeLines(const CodedForm& form, std::span<const CodedLine> lines, const Panel& panel);

}  // namespace ballast
