#pragma once

// GGUF's quantized types, as weight_formats.h describes a format. core/kernels/block_decoding.cc gives each
// one's fields. A *part* is 32 values of a block of 256.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/kernels/block_types.h"
#include "core/torch/kernels/weight_formats.h"

namespace ballast::gpu {

BALLAST_DEVICE float LoadHalf(const std::byte* at) { return FloatOfHalf(LoadConstant<uint16_t>(at)); }
BALLAST_DEVICE uint32_t LoadByte(const std::byte* at) { return LoadConstant<uint8_t>(at); }

// `low`, with `high` from bit `place` of each byte.
BALLAST_DEVICE TwoWords Joined(const TwoWords& low, const TwoWords& high, int place) {
  return {low.a | high.a << place, low.b | high.b << place};
}

// Each of eight bits as a byte.
BALLAST_DEVICE TwoWords Spread(uint32_t bits) {
  return {(bits & 15) * 0x00204081 & 0x01010101, (bits >> 4) * 0x00204081 & 0x01010101};
}

constexpr FourWords PackLevels(const std::array<int8_t, 16>& levels) {
  std::array<uint32_t, 4> words{};
  for (int i = 0; i < 16; ++i) words[i / 4] |= uint32_t{static_cast<uint8_t>(levels[i])} << 8 * (i % 4);
  return {words[0], words[1], words[2], words[3]};
}

// Replaces each of four codes with that one of 16 levels.
BALLAST_DEVICE uint32_t LookUp(const FourWords& levels, uint32_t codes) {
  const uint32_t picks = PickBytes(codes | codes >> 4, 0, 0x4420);
  return PickBytes(PickBytes(levels.a, levels.b, picks & 0x7777),
                   PickBytes(levels.c, levels.d, picks & 0x7777), 0x3210 | (picks & 0x8888) >> 1);
}

template <BlockType kType>
struct BlockFormat {
  using enum BlockType;
  static constexpr uint8_t kNumber = FormatNumber(kType);
  static constexpr bool kTiled = false;
  static constexpr int kUnits = ShapeOf(kType).width / kUnitColumns;  // In a block.
  static constexpr int kBytes = ShapeOf(kType).bytes;
  static constexpr bool kHasLevels = kType == kIq4Nl || kType == kIq4Xs || kType == kMxfp4;
  static constexpr bool kHasMinima = kType == kQ4K || kType == kQ5K;
  static constexpr bool kHasQuarters = kType == kQ2K || kType == kQ3K || kType == kQ6K;
  using Run = std::conditional_t<kType == kQ80 || kHasLevels, SignedCodes, SmallCodes>;

  // The parts whose codes share bytes are neighbours, or else one apart.
  static BALLAST_DEVICE int PartOf(int unit, int run) {
    return kHasMinima ? unit / 4 * 2 + run : unit / 8 * 4 + unit / 4 % 2 + 2 * run;
  }

  static BALLAST_DEVICE int Column(int unit, int run) {
    if (kHasMinima || kHasQuarters) return 32 * PartOf(unit, run) + kRun * (unit % 4);
    return 32 * (unit / 2) + kRun * (unit % 2) + 16 * run;
  }

  static BALLAST_DEVICE FourUnits<Run> ReadFour(const StoredLines& lines, int first, int unit) {
    return ReadLineByLine<BlockFormat, Run>(lines, first, unit);
  }

  static BALLAST_DEVICE Unit<Run> ReadOne(const std::byte* row, int unit, int /*width*/) {
    const std::byte* const block = row + unit / kUnits * kBytes;
    unit %= kUnits;
    if constexpr (kType == kQ80) {
      const float scale = LoadHalf(block);
      const std::byte* const codes = block + 2 + kRun * unit;
      return {{{LoadEightBytes(codes), scale}, {LoadEightBytes(codes + 16), scale}}};
    } else if constexpr (kHasLevels) {
      return ReadLevels(block, unit);
    } else if constexpr (kHasMinima) {
      return ReadWithMinima(block, unit);
    } else if constexpr (kHasQuarters) {
      return ReadQuarters(block, unit);
    } else {
      return ReadSmallBlock(block, unit);
    }
  }

  // Q4_0, Q4_1, Q5_0 and Q5_1.
  static BALLAST_DEVICE Unit<Run> ReadSmallBlock(const std::byte* block, int unit) {
    constexpr bool kHasFifth = kType == kQ50 || kType == kQ51;
    const std::byte* const codes = block + kBytes - 16;
    const TwoWords bytes = LoadEightBytes(codes + kRun * unit);
    const float scale = LoadHalf(block);
    const float offset =
        kType == kQ41 || kType == kQ51 ? LoadHalf(block + 2) : scale * (kHasFifth ? -16 : -8);
    Unit<Run> runs;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      runs[run] = {BitsOf(bytes, 4 * run, 4), scale, offset};
      if (kHasFifth)
        runs[run].codes = Joined(runs[run].codes, Spread(LoadByte(codes - 4 + unit + 2 * run)), 4);
    }
    return runs;
  }

  // IQ4_NL, IQ4_XS and MXFP4.
  static BALLAST_DEVICE Unit<Run> ReadLevels(const std::byte* block, int unit) {
    constexpr FourWords kLevels = PackLevels(kType == kMxfp4 ? kMxfp4Levels : kIq4Levels);
    const TwoWords bytes = LoadEightBytes(block + kBytes - kRun * (kUnits - unit));
    float scale = 0;
    if constexpr (kType == kMxfp4) {
      const uint32_t exponent = LoadByte(block);
      scale = FloatOfBits(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
    } else if constexpr (kType == kIq4Xs) {
      const auto [first, lows] = LoadConstant<TwoWords>(block);
      const int part = unit / 2;
      const int factor = (lows >> 4 * part & 15) | (first >> (16 + 2 * part) & 3) << 4;
      scale = FloatOfHalf(first) * static_cast<float>(factor - 32);
    } else {
      scale = LoadHalf(block);
    }
    Unit<Run> runs;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      const TwoWords codes = BitsOf(bytes, 4 * run, 4);
      runs[run] = {{LookUp(kLevels, codes.a), LookUp(kLevels, codes.b)}, scale};
    }
    return runs;
  }

  // Q4_K and Q5_K.
  static BALLAST_DEVICE Unit<Run> ReadWithMinima(const std::byte* block, int unit) {
    const auto header = LoadConstant<FourWords>(block);
    const auto bytes = LoadConstant<TwoWords>(block + kBytes - 128 + kRun * unit);
    const TwoWords fifths =
        kType == kQ5K ? LoadConstant<TwoWords>(block + 16 + kRun * (unit % 4)) : TwoWords();
    // The four of SixBitFields that this half of the block has.
    const auto fields = [later = unit >= 8](uint32_t own, uint32_t rest) {
      return later ? (rest & 0x0F0F0F0F) | (own >> 2 & 0x30303030) : own & 0x3F3F3F3F;
    };
    const uint32_t factors = fields(header.b, header.d);
    const uint32_t minima = fields(header.c, header.d >> 4);
    Unit<Run> runs;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      const int part = PartOf(unit, run);
      const auto own = [&](uint32_t four) { return static_cast<float>(four >> 8 * (part % 4) & 0xFF); };
      runs[run] = {Joined(BitsOf(bytes, 4 * run, 4), BitsOf(fifths, part, 1), 4),
                   FloatOfHalf(header.a) * own(factors), -FloatOfHalf(header.a >> 16) * own(minima)};
    }
    return runs;
  }

  // Q2_K, Q3_K and Q6_K, which have two bits of four parts in a byte, and a factor for each 16 values.
  static BALLAST_DEVICE Unit<Run> ReadQuarters(const std::byte* block, int unit) {
    constexpr int kQuarters = kType == kQ2K ? 16 : (kType == kQ3K ? 32 : 128);
    const int column = kRun * (unit % 4);
    const TwoWords quarters = LoadEightBytes(block + kQuarters + 32 * (unit / 8) + column);
    const TwoWords rest =
        kType == kQ2K ? TwoWords() : LoadEightBytes(block + (kType == kQ3K ? column : kRun * unit));
    const float last_scale = LoadHalf(block + kBytes - 2);
    Unit<Run> runs;
    BALLAST_UNROLL
    for (int run = 0; run < 2; ++run) {
      const int part = PartOf(unit, run);
      const int sixteen = 2 * part + column / 16;
      const TwoWords two_bits = BitsOf(quarters, 2 * (part % 4), 2);
      if constexpr (kType == kQ2K) {
        const uint32_t both = LoadByte(block + sixteen);
        runs[run] = {two_bits, LoadHalf(block + 80) * static_cast<float>(both & 15),
                     -last_scale * static_cast<float>(both >> 4)};
      } else if constexpr (kType == kQ3K) {
        const int factor = (LoadByte(block + 96 + sixteen % 8) >> 4 * (sixteen / 8) & 15) |
                           (LoadByte(block + 104 + sixteen % 4) >> 2 * (sixteen / 4) & 3) << 4;
        const float scale = last_scale * static_cast<float>(factor - 32);
        runs[run] = {Joined(two_bits, BitsOf(rest, part, 1), 2), scale, -4 * scale};
      } else {
        const float scale =
            last_scale * static_cast<float>(static_cast<int8_t>(LoadByte(block + 192 + sixteen)));
        runs[run] = {Joined(BitsOf(rest, 4 * run, 4), two_bits, 4), scale, -32 * scale};
      }
    }
    return runs;
  }
};

}  // namespace ballast::gpu
