#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"

namespace ballast {

// A quantized matrix is a series of tiles, each of 16 outputs. A tile is a series of blocks, each of 32
// inputs. Both are padded with zeros. A block starts with an f16 scale for each output, and goes on in steps:
//
//   int8   16 steps, each with 2 inputs of every output, as signed bytes. A weight is value * scale.
//   int4   4 steps, each with 4 bytes for every output: 4 inputs in their low halves, and the next 4 in the
//          high. A weight is (value - zero) * scale, where zero is the scale's own lowest 4 bits.
//
// So a step is whole vectors with an output in each lane, whatever their width, and no sum crosses lanes.
enum class Quantization : uint8_t { kNone, kInt8, kInt4 };

inline constexpr int64_t kOutputsInTile = 16;
inline constexpr int64_t kInputsInBlock = 32;
inline constexpr int64_t kScalesBytes = 2 * kOutputsInTile;

// How many weights are expanded at once, where they cannot be multiplied as they are stored.
inline constexpr int64_t kExpandedWeights = 4 << 20;

constexpr int64_t BlockBytes(Quantization quantization) {
  return kScalesBytes + kOutputsInTile * kInputsInBlock / (quantization == Quantization::kInt4 ? 2 : 1);
}

constexpr int64_t TileBytes(Quantization quantization, int64_t inputs) {
  return CeilDiv(inputs, kInputsInBlock) * BlockBytes(quantization);
}

constexpr int64_t QuantizedBytes(Quantization quantization, int64_t inputs, int64_t outputs) {
  return CeilDiv(outputs, kOutputsInTile) * TileBytes(quantization, inputs);
}

constexpr std::string_view NameOf(Quantization quantization) {
  if (quantization == Quantization::kNone) return "";
  return quantization == Quantization::kInt8 ? "int8" : "int4";
}

// How a matrix is stored: as rows, which are outputs, inputs or tiles.
struct MatrixFormat {
  bool quantized() const { return quantization != Quantization::kNone; }
  int64_t lines_in_row() const { return quantized() ? kOutputsInTile : 1; }

  DType dtype = DType::kF32;
  Quantization quantization = Quantization::kNone;
  bool input_major = false;  // Never if it is quantized.
};

// `values` is [input][output of the tile], with whole blocks of inputs. The bytes are the same on every CPU.
// False if a value is not finite, or is too large for an f16 scale.
bool QuantizeTile(Quantization quantization, const float* values, int64_t inputs, std::byte* tile);

// Writes [output of the tile][input].
void DequantizeTile(Quantization quantization, const std::byte* tile, int64_t inputs, float* values);

}  // namespace ballast
