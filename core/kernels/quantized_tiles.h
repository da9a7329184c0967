#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"

namespace ballast {

// What the `quantize` option turns matrices into. Derived files are named by these numbers.
//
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

constexpr int64_t BlockBytes(Quantization quantization) {
  return kScalesBytes + kOutputsInTile * kInputsInBlock / (quantization == Quantization::kInt4 ? 2 : 1);
}
constexpr int64_t TileBytes(Quantization quantization, int64_t inputs) {
  return CeilDiv(inputs, kInputsInBlock) * BlockBytes(quantization);
}
constexpr int64_t QuantizedBytes(Quantization quantization, int64_t inputs, int64_t outputs) {
  return CeilDiv(outputs, kOutputsInTile) * TileBytes(quantization, inputs);
}

}  // namespace ballast
