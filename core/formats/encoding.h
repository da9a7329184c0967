#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/kernels/block_types.h"
#include "core/kernels/packings.h"
#include "core/kernels/quantized_tiles.h"

namespace ballast {

// How many weights are decoded at once on a GPU, where they cannot be multiplied as they are stored.
inline constexpr int64_t kExpandedWeights = 4 << 20;

// How a matrix's values are stored. Each is an entry of the one table in encoding.cc, so they compare by
// address.
//
// A matrix has lines of `width` values each; a line is usually one output's weights. It is stored as rows,
// which are the least that can be decoded alone. A row holds one line, or a tile of several, in whole blocks.
struct Encoding {
  static const Encoding& Of(DType dtype);
  // For any but kNone.
  static const Encoding& Of(Quantization quantization);
  static const Encoding& Of(BlockType type);
  // These have no `decode`, since a row does not decode without its planes. See planar_decoding.h.
  static const Encoding& Of(Packing packing);
  // Bytes that only their reader understands, such as a program's tensor. They have no `decode`.
  static const Encoding& Opaque();

  int64_t Rows(int64_t lines) const { return CeilDiv(lines, lines_in_row); }
  int64_t RowBytes(int64_t width) const { return CeilDiv(width, block_width) * block_bytes; }
  int64_t Bytes(int64_t lines, int64_t width) const { return Rows(lines) * RowBytes(width); }

  // Null unless it is a plain array of floating-point numbers, which libraries can read in place.
  const DType* plain() const { return std::get_if<DType>(&kernel); }
  // Null unless it is the tiles that `quantize` makes.
  const Quantization* tiles() const { return std::get_if<Quantization>(&kernel); }
  // Null unless it is one of GGUF's quantized types.
  const BlockType* blocks() const { return std::get_if<BlockType>(&kernel); }
  // Null unless it is a quantized checkpoint's, whose scales lie in planes.
  const Packing* planar() const { return std::get_if<Packing>(&kernel); }

  std::string_view name;
  int64_t lines_in_row;
  int64_t block_width;
  int64_t block_bytes;
  // Writes a row as a panel of f32, [line of the row][width].
  void (*decode)(const std::byte* row, int64_t width, float* panel);
  // Selects the CPU's kernel that multiplies by it as it is stored, if there is one.
  std::variant<std::monostate, DType, Quantization, BlockType, Packing> kernel;
  // Its lines are inputs. A plain encoding's are whatever its layer says.
  bool input_major = false;
};

}  // namespace ballast
