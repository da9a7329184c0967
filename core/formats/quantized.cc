#include "core/formats/quantized.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <tuple>

namespace ballast {
namespace {

// Each loop over the outputs is exact IEEE arithmetic in one lane, so vectors of any width give the same
// bits.
using Lanes = std::array<float, kOutputsInTile>;
using Scales = std::array<uint16_t, kOutputsInTile>;

constexpr float kLargestWeight = 60000;
// Into how many steps a group's range may be cut. More than 15 clip its ends, which often pays.
constexpr std::array kInt4Spans = {15.0F, 14.0F, 14.5F, 15.4F, 15.8F, 16.2F, 16.6F};

// To the nearest even, for magnitudes under 2^22.
float Rounded(float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

uint16_t HalfBits(float value) { return hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(value)); }
float FromHalfBits(uint16_t bits) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }

// The levels that each output's weights may take: from `least` to `most` times the scale.
struct Grid {
  Grid(const Scales& bits, Quantization quantization) {
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      scale[n] = FromHalfBits(bits[n]);
      inverse[n] = scale[n] == 0 ? 0 : 1 / scale[n];
      least[n] = quantization == Quantization::kInt8 ? -127 : -static_cast<float>(bits[n] & 15);
      most[n] = quantization == Quantization::kInt8 ? 127 : least[n] + 15;
    }
  }

  float Level(float value, int64_t n) const {
    const float exact = value * inverse[n];
    const float above = exact > least[n] ? exact : least[n];
    return Rounded(above < most[n] ? above : most[n]);
  }

  Lanes SquaredErrors(const float* values) const {
    Lanes sums{};
    for (int64_t k = 0; k < kInputsInBlock; ++k, values += kOutputsInTile) {
      for (int64_t n = 0; n < kOutputsInTile; ++n) {
        const float error = Level(values[n], n) * scale[n] - values[n];
        sums[n] += error * error;
      }
    }
    return sums;
  }

  Lanes scale, inverse, least, most;
};

Scales ChooseInt8Scales(const Lanes& low, const Lanes& high) {
  Scales scales;
  for (int64_t n = 0; n < kOutputsInTile; ++n) {
    const float exact = std::max(-low[n], high[n]) / 127;
    scales[n] = HalfBits(exact);
    if (FromHalfBits(scales[n]) < exact) ++scales[n];  // So that nothing is clipped.
  }
  return scales;
}

Scales ChooseInt4Scales(const float* values, const Lanes& low, const Lanes& high) {
  Scales best{};
  Lanes best_errors;
  best_errors.fill(INFINITY);
  for (const float span : kInt4Spans) {
    Scales scales;
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      const float step = std::max((high[n] - low[n]) / span, 0x1p-24F);
      const auto zero =
          static_cast<int>(Rounded(std::clamp(7.5F - (high[n] + low[n]) / 2 / step, 0.0F, 15.0F)));
      scales[n] = static_cast<uint16_t>((std::max(HalfBits(step) - zero + 8, 0) & ~15) | zero);
    }
    const Lanes errors = Grid(scales, Quantization::kInt4).SquaredErrors(values);
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      if (errors[n] < best_errors[n]) std::tie(best[n], best_errors[n]) = std::pair(scales[n], errors[n]);
    }
  }
  return best;
}

// Where a block's steps have input `k` of output `n`.
constexpr int64_t Int8Place(int64_t k, int64_t n) { return (k / 2 * kOutputsInTile + n) * 2 + k % 2; }
constexpr int64_t Int4Place(int64_t k, int64_t n) { return (k / 8 * kOutputsInTile + n) * 4 + k % 4; }
constexpr int64_t Int4Shift(int64_t k) { return k & 4; }

bool QuantizeBlock(Quantization quantization, const float* values, std::byte* block) {
  Lanes low{};
  Lanes high{};
  Lanes sums{};
  for (const float* row = values; row < values + kInputsInBlock * kOutputsInTile; row += kOutputsInTile) {
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      low[n] = row[n] < low[n] ? row[n] : low[n];
      high[n] = row[n] > high[n] ? row[n] : high[n];
      sums[n] += row[n];
    }
  }
  for (int64_t n = 0; n < kOutputsInTile; ++n) {
    if (std::isnan(sums[n]) || std::max(-low[n], high[n]) > kLargestWeight) return false;
  }
  const bool wide = quantization == Quantization::kInt8;
  const Scales scales = wide ? ChooseInt8Scales(low, high) : ChooseInt4Scales(values, low, high);
  const Grid grid(scales, quantization);
  std::memset(block, 0, BlockBytes(quantization));
  std::memcpy(block, scales.data(), kScalesBytes);
  std::byte* steps = block + kScalesBytes;
  for (int64_t k = 0; k < kInputsInBlock; ++k) {
    std::array<int32_t, kOutputsInTile> levels;
    for (int64_t n = 0; n < kOutputsInTile; ++n)
      levels[n] = static_cast<int32_t>(grid.Level(values[k * kOutputsInTile + n], n));
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      if (wide) {
        steps[Int8Place(k, n)] = static_cast<std::byte>(levels[n]);
      } else {
        steps[Int4Place(k, n)] |= static_cast<std::byte>((levels[n] + (scales[n] & 15)) << Int4Shift(k));
      }
    }
  }
  return true;
}

}  // namespace

bool QuantizeTile(Quantization quantization, const float* values, int64_t inputs, std::byte* tile) {
  for (int64_t first = 0; first < inputs; first += kInputsInBlock, tile += BlockBytes(quantization)) {
    if (!QuantizeBlock(quantization, values + first * kOutputsInTile, tile)) return false;
  }
  return true;
}

void DequantizeTile(Quantization quantization, const std::byte* tile, int64_t inputs, float* values) {
  for (int64_t first = 0; first < inputs; first += kInputsInBlock, tile += BlockBytes(quantization)) {
    Scales scales;
    std::memcpy(scales.data(), tile, kScalesBytes);
    const std::byte* steps = tile + kScalesBytes;
    for (int64_t n = 0; n < kOutputsInTile; ++n) {
      std::array<int32_t, kInputsInBlock> levels;
      if (quantization == Quantization::kInt8) {
        for (int64_t k = 0; k < kInputsInBlock; ++k)
          levels[k] = (static_cast<int32_t>(steps[Int8Place(k, n)]) ^ 128) - 128;
      } else {
        for (int64_t k = 0; k < kInputsInBlock; ++k)
          levels[k] = (static_cast<int32_t>(steps[Int4Place(k, n)] >> Int4Shift(k)) & 15) - (scales[n] & 15);
      }
      const float scale = FromHalfBits(scales[n]);
      for (int64_t k = 0; k < std::min(kInputsInBlock, inputs - first); ++k)
        values[n * inputs + first + k] = static_cast<float>(levels[k]) * scale;
    }
  }
}

}  // namespace ballast
