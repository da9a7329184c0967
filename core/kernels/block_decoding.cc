#include <array>
#include <bit>

#include "core/kernels/block_types.h"
#include "core/kernels/six_bit_fields.h"
#include "core/kernels/unaligned.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/block_decoding.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// Every type is decoded in runs of 16 codes, which share a scale and an offset. A product of a scale and a
// code is exact in f32, so values are the same with fused multiply-adds and without.
constexpr int64_t kRun = 16;
constexpr hn::Full128<uint8_t> kRunTag;
using Run = hn::Vec<decltype(kRunTag)>;

// The f16 at `at`, times `factor`, in every lane.
HWY_INLINE Vector Half(const std::byte* at, int factor = 1) {
  const auto bits = hn::Set(hn::Rebind<uint16_t, Tag>(), ReadUnaligned<uint16_t>(at));
  return hn::Mul(hn::PromoteTo(kTag, hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits)),
                 hn::Set(kTag, factor));
}

HWY_INLINE int Byte(const std::byte* at) { return std::to_integer<int>(*at); }
HWY_INLINE Run LoadRun(const std::byte* at) {
  return hn::LoadU(kRunTag, reinterpret_cast<const uint8_t*>(at));
}

// From each of 16 bytes, the `count` bits that start at bit `first`.
HWY_INLINE Run Bits(const std::byte* at, int first, int count) {
  return hn::And(hn::ShiftRightSame(LoadRun(at), first), hn::Set(kRunTag, (1 << count) - 1));
}

// Each of 16 bits as the fifth bit of a byte.
HWY_INLINE Run FifthBits(const std::byte* at) {
  return hn::IfThenElseZero(hn::LoadMaskBits(kRunTag, reinterpret_cast<const uint8_t*>(at)),
                            hn::Set(kRunTag, 16));
}

HWY_INLINE Run Levels(const std::array<int8_t, 16>& levels, Run codes) {
  return hn::TableLookupBytes(LoadRun(reinterpret_cast<const std::byte*>(levels.data())), codes);
}

HWY_INLINE Run Less(Run codes, int bias) { return hn::Sub(codes, hn::Set(kRunTag, bias)); }

// Writes codes * scale + offset, with the codes as signed bytes.
HWY_INLINE void WriteRun(Run codes, Vector scale, Vector offset, float* to) {
  alignas(16) std::array<int8_t, kRun> bytes;
  hn::Store(codes, kRunTag, reinterpret_cast<uint8_t*>(bytes.data()));
  for (int64_t at = 0; at < kRun; at += kLanes) {
    const auto wide =
        hn::PromoteTo(hn::RebindToSigned<Tag>(), hn::LoadU(hn::Rebind<int8_t, Tag>(), &bytes[at]));
    hn::StoreU(hn::MulAdd(hn::ConvertTo(kTag, wide), scale, offset), kTag, to + at);
  }
}

// Writes run `run` of a block. Each comment gives the block's fields in order, with their bytes. Scales are
// f16 unless it says otherwise.
template <BlockType kType>
HWY_INLINE void DecodeRun(const std::byte* block, int run, float* to) {
  using enum BlockType;
  const int part = run / 2;  // Of 32 values.
  const int half = run % 2;
  [[maybe_unused]] const Vector none = hn::Zero(kTag);
  if constexpr (kType == kQ80) {
    // Scale (2), signed codes (32).
    WriteRun(LoadRun(block + 2 + kRun * half), Half(block), none, to);
  } else if constexpr (kType == kQ40) {
    // Scale (2), codes (16). In all blocks of 32, the first run is the bytes' low halves.
    WriteRun(Less(Bits(block + 2, 4 * half, 4), 8), Half(block), none, to);
  } else if constexpr (kType == kQ41) {
    // Scale (2), offset (2), codes (16).
    WriteRun(Bits(block + 4, 4 * half, 4), Half(block), Half(block + 2), to);
  } else if constexpr (kType == kQ50) {
    // Scale (2), fifth bits (4), low bits (16).
    const Run codes = hn::Or(Bits(block + 6, 4 * half, 4), FifthBits(block + 2 + 2 * half));
    WriteRun(Less(codes, 16), Half(block), none, to);
  } else if constexpr (kType == kQ51) {
    // Scale (2), offset (2), fifth bits (4), low bits (16).
    const Run codes = hn::Or(Bits(block + 8, 4 * half, 4), FifthBits(block + 4 + 2 * half));
    WriteRun(codes, Half(block), Half(block + 2), to);
  } else if constexpr (kType == kQ2K) {
    // A 4-bit factor and minimum for each run (16), codes (64), the factors' scale (2), the minima's (2).
    const int both = Byte(block + run);
    WriteRun(Bits(block + 16 + 32 * (part / 4) + kRun * half, 2 * (part % 4), 2), Half(block + 80, both & 15),
             Half(block + 82, -(both >> 4)), to);
  } else if constexpr (kType == kQ3K) {
    // Third bits (32), low bits (64), a 6-bit factor for each run (12), scale (2).
    const Run low = Bits(block + 32 + 32 * (part / 4) + kRun * half, 2 * (part % 4), 2);
    const Run codes = hn::Or(low, hn::ShiftLeft<2>(Bits(block + kRun * half, part, 1)));
    const int factor = (Byte(block + 96 + run % 8) >> (4 * (run / 8)) & 15) |
                       (Byte(block + 104 + run % 4) >> (2 * (run / 4)) & 3) << 4;
    WriteRun(Less(codes, 4), Half(block + 108, factor - 32), none, to);
  } else if constexpr (kType == kQ4K || kType == kQ5K) {
    // The factors' scale (2), the minima's (2), a 6-bit factor and minimum for each part (12), Q5_K's fifth
    // bits (32), low bits (128).
    const SixBitFields fields(block + 4);
    Run codes = Bits(block + (kType == kQ5K ? 48 : 16) + 32 * (part / 2) + kRun * half, 4 * (part % 2), 4);
    if (kType == kQ5K) codes = hn::Or(codes, hn::ShiftLeft<4>(Bits(block + 16 + kRun * half, part, 1)));
    WriteRun(codes, Half(block, fields.factors[part]), Half(block + 2, -fields.minima[part]), to);
  } else if constexpr (kType == kQ6K) {
    // Low bits (128), high bits (64), a signed factor for each run (16), scale (2).
    const Run low = Bits(block + 64 * (part / 4) + 32 * (part % 2) + kRun * half, 4 * (part % 4 / 2), 4);
    const Run high = Bits(block + 128 + 32 * (part / 4) + kRun * half, 2 * (part % 4), 2);
    WriteRun(Less(hn::Or(low, hn::ShiftLeft<4>(high)), 32),
             Half(block + 208, std::to_integer<int8_t>(block[192 + run])), none, to);
  } else if constexpr (kType == kIq4Nl) {
    // Scale (2), codes (16).
    WriteRun(Levels(kIq4Levels, Bits(block + 2, 4 * half, 4)), Half(block), none, to);
  } else if constexpr (kType == kIq4Xs) {
    // Scale (2), the high bits of each part's 6-bit factor (2), their low bits (4), codes (128).
    const int factor = (Byte(block + 4 + part / 2) >> (4 * (part % 2)) & 15) |
                       (ReadUnaligned<uint16_t>(block + 2) >> (2 * part) & 3) << 4;
    WriteRun(Levels(kIq4Levels, Bits(block + 8 + kRun * part, 4 * half, 4)), Half(block, factor - 32), none,
             to);
  } else {
    // An exponent (1), codes (16). The levels are doubled, so the scale is 2 ^ (exponent - 128).
    static_assert(kType == kMxfp4);
    const uint32_t exponent = Byte(block);
    const uint32_t scale = exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23;
    WriteRun(Levels(kMxfp4Levels, Bits(block + 1, 4 * half, 4)), hn::Set(kTag, std::bit_cast<float>(scale)),
             none, to);
  }
}

// No block's values overlap that block, so its scales need be read only once.
template <BlockType kType>
HWY_NOINLINE HWY_FLATTEN void DecodeApart(const std::byte* HWY_RESTRICT block, float* HWY_RESTRICT values) {
  for (int at = 0; at < ShapeOf(kType).bytes; at += 64) __builtin_prefetch(block + at + 256);
#pragma GCC unroll 16
  for (int run = 0; run < ShapeOf(kType).width / kRun; ++run)
    DecodeRun<kType>(block, run, values + run * kRun);
}

void Decode(BlockType type, const std::byte* blocks, int64_t count, float* values) {
  WithCount<kBlockShapes.size()>(static_cast<int64_t>(type) + 1, [&](auto number) HWY_ATTR {
    constexpr BlockTypeShape kShape = kBlockShapes[number - 1];
    for (const float* end = values + count; values < end; values += kShape.width, blocks += kShape.bytes) {
      // Only the last block can lie where its own values go.
      if (static_cast<const void*>(blocks + kShape.bytes) == end) {
        DecodeApart<kShape.type>(ReadUnaligned<std::array<std::byte, kShape.bytes>>(blocks).data(), values);
      } else {
        DecodeApart<kShape.type>(blocks, values);
      }
    }
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(Decode);

void DecodeBlocks(BlockType type, const std::byte* blocks, int64_t count, float* values) {
  HWY_DYNAMIC_DISPATCH(Decode)(type, blocks, count, values);
}

}  // namespace ballast
#endif
