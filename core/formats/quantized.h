#pragma once

#include <cstddef>
#include <cstdint>

#include "core/kernels/quantized_tiles.h"

namespace ballast {

// `values` is [input][output of the tile], with whole blocks of inputs. The bytes are the same on every CPU.
// False if a value is not finite, or is too large for an f16 scale.
bool QuantizeTile(Quantization quantization, const float* values, int64_t inputs, std::byte* tile);

// Writes [output of the tile][input].
void DequantizeTile(Quantization quantization, const std::byte* tile, int64_t inputs, float* values);

}  // namespace ballast
