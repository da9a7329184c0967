#pragma once

// How a thread reads weights, as they are stored, into registers. It takes one *unit* of each of four
// neighbouring lines. A unit is two runs of eight weights, chosen so that no byte is read twice. A format
// has:
//
//   kNumber            as FormatNumber() gives it
//   kTiled             whether neighbouring lines lie side by side, so that neighbouring threads should too
//   Run                a run in registers, whose Widen() gives its weights
//   Column(unit, run)  where that run begins. The units of each 256 columns cover just those.
//   ReadFour(lines, first, unit)

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/torch/kernels/arithmetic.h"
#include "core/torch/kernels/kernel_id.h"
#include "core/torch/kernels/values.h"

namespace ballast::gpu {

inline constexpr int kUnitColumns = 2 * kRun;
inline constexpr int kLinesOfThread = 4;

struct StoredLines {
  const std::byte* data;
  int64_t row_bytes;
  int count;
  int width;
};

template <typename Run>
using Unit = std::array<Run, 2>;
template <typename Run>
using FourUnits = std::array<Unit<Run>, kLinesOfThread>;

// Weights of code * scale + offset, with a code under 128 in each byte.
struct SmallCodes {
  // A code is put in the mantissa of 128, where it adds itself.
  BALLAST_DEVICE Floats Widen() const {
    const float lowered = fmaf(-128, scale, offset);
    Floats run;
    BALLAST_UNROLL
    for (int i = 0; i < kRun; ++i) {
      const uint32_t bits = PickBytes(i < 4 ? codes.a : codes.b, 0x43000000, 0x7044 | i % 4 << 8);
      run[i] = fmaf(FloatOfBits(bits), scale, lowered);
    }
    return run;
  }

  TwoWords codes;
  float scale;
  float offset;
};

struct SignedCodes {
  BALLAST_DEVICE Floats Widen() const { return FloatsOfSignedBytes(codes, scale); }

  TwoWords codes;
  float scale;
};

// From each byte, the `count` bits that start at bit `first`.
BALLAST_DEVICE TwoWords BitsOf(const TwoWords& bytes, int first, int count) {
  const uint32_t mask = 0x01010101U * ((1U << count) - 1);
  return {bytes.a >> first & mask, bytes.b >> first & mask};
}

// For a format with a row for each line, which has ReadOne(row, unit, width). Past the last line it reads
// that one again.
template <typename Format, typename Run>
BALLAST_DEVICE FourUnits<Run> ReadLineByLine(const StoredLines& lines, int first, int unit) {
  FourUnits<Run> units;
  BALLAST_UNROLL
  for (int i = 0; i < kLinesOfThread; ++i)
    units[i] =
        Format::ReadOne(lines.data + Least(first + i, lines.count - 1) * lines.row_bytes, unit, lines.width);
  return units;
}

template <DType kType>
struct PlainFormat {
  static constexpr uint8_t kNumber = FormatNumber(kType);
  static constexpr bool kTiled = false;
  static constexpr int kSize = SizeOf(kType);

  struct Run {
    BALLAST_DEVICE Floats Widen() const {
      if constexpr (kType == DType::kF32) {
        return FloatsOfWords(words[0], words[1]);
      } else {
        return FloatsOfShorts(kType, words[0]);
      }
    }

    std::array<FourWords, kSize / 2> words;
  };

  static BALLAST_DEVICE int Column(int unit, int run) { return unit * kUnitColumns + run * kRun; }

  // For a width that is no multiple of a unit: value by value, with zeros past the end.
  static BALLAST_DEVICE Unit<Run> ReadOne(const std::byte* row, int unit, int width) {
    const auto word = [&](int run, int index) -> uint32_t {
      const int column = Column(unit, run) + index * 4 / kSize;
      const std::byte* const at = row + column * kSize;
      if (column >= width) return 0;
      if (kSize == 4) return LoadConstant<uint32_t>(at);
      const uint32_t second = column + 1 < width ? LoadConstant<uint16_t>(at + 2) : 0;
      return LoadConstant<uint16_t>(at) | second << 16;
    };
    Unit<Run> runs;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      BALLAST_UNROLL
      for (int i = 0; i < kSize / 2; ++i)
        runs[run].words[i] = {word(run, 4 * i), word(run, 4 * i + 1), word(run, 4 * i + 2),
                              word(run, 4 * i + 3)};
    }
    return runs;
  }

  struct WholeUnits {
    static BALLAST_DEVICE Unit<Run> ReadOne(const std::byte* row, int unit, int /*width*/) {
      Unit<Run> runs;
      BALLAST_UNROLL
      for (int i = 0; i < kSize; ++i)
        runs[i / (kSize / 2)].words[i % (kSize / 2)] =
            LoadConstant<FourWords>(row + Column(unit, 0) * kSize + 16 * i);
      return runs;
    }
  };

  static BALLAST_DEVICE FourUnits<Run> ReadFour(const StoredLines& lines, int first, int unit) {
    if (lines.width % kUnitColumns == 0) return ReadLineByLine<WholeUnits, Run>(lines, first, unit);
    return ReadLineByLine<PlainFormat, Run>(lines, first, unit);
  }
};

// The tiles of core/kernels/quantized_tiles.h. A unit is half a block.
template <Quantization kQuantization>
struct TileFormat {
  static constexpr uint8_t kNumber = FormatNumber(kQuantization);
  static constexpr bool kTiled = true;
  using Run = std::conditional_t<kQuantization == Quantization::kInt4, SmallCodes, SignedCodes>;

  static BALLAST_DEVICE int Column(int unit, int run) { return unit * kUnitColumns + run * kRun; }

  static BALLAST_DEVICE FourUnits<Run> ReadFour(const StoredLines& lines, int first, int unit) {
    constexpr int kBlockBytes = BlockBytes(kQuantization);
    constexpr int kRunBytes = (kBlockBytes - kScalesBytes) / 4;
    const int output = first % kOutputsInTile;
    const std::byte* const block =
        lines.data + first / kOutputsInTile * lines.row_bytes + unit / 2 * kBlockBytes;
    const auto pairs = LoadConstant<TwoWords>(block + 2 * output);
    const std::array<uint32_t, kLinesOfThread> scales = {pairs.a, pairs.a >> 16, pairs.b, pairs.b >> 16};

    FourUnits<Run> units;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      const std::byte* const steps = block + kScalesBytes + (unit % 2 * 2 + run) * kRunBytes;
      if constexpr (kQuantization == Quantization::kInt4) {
        const auto step = LoadConstant<FourWords>(steps + 4 * output);
        const std::array<uint32_t, kLinesOfThread> own = {step.a, step.b, step.c, step.d};
        BALLAST_UNROLL
        for (int i = 0; i < kLinesOfThread; ++i) {
          const float scale = FloatOfHalf(scales[i]);
          const auto zero = static_cast<float>(scales[i] & 15);
          units[i][run] = {BitsOf({own[i], own[i] >> 4}, 0, 4), scale, -zero * scale};
        }
      } else {
        std::array<TwoWords, 4> four;
        BALLAST_UNROLL
        for (int step = 0; step < 4; ++step)
          four[step] = LoadConstant<TwoWords>(steps + 2 * (step * kOutputsInTile + output));
        BALLAST_UNROLL
        for (int i = 0; i < kLinesOfThread; ++i) {
          const auto word = [&](int step) { return i < 2 ? four[step].a : four[step].b; };
          const uint32_t picks = i % 2 == 0 ? 0x5410 : 0x7632;
          units[i][run] = {{PickBytes(word(0), word(1), picks), PickBytes(word(2), word(3), picks)},
                           FloatOfHalf(scales[i])};
        }
      }
    }
    return units;
  }
};

}  // namespace ballast::gpu
