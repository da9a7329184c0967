#include "core/kernels/matmul_quantized.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/units.h"
#include "core/kernels/parallel.h"
#include "core/kernels/unaligned.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_quantized.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "core/kernels/integer_dots-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// A strip is the outputs of one vector.
constexpr int64_t kStripsInTile = kOutputsInTile / kLanes;
// With one token, four far-apart tiles keep as many streams of memory going. Two tokens have registers for
// four strips. With more, two strips leave the registers to the tokens.
constexpr int64_t kLoneTiles = std::max<int64_t>(std::min<int64_t>(8 / kStripsInTile, 4), 1);
constexpr int64_t kStreamedTiles = std::max<int64_t>(4 / kStripsInTile, 1);
constexpr int64_t kSharedTiles = std::max<int64_t>(2 / kStripsInTile, 1);
constexpr int64_t kMostStreamedTokens = 2;

// Where a token's integers start. Before them is its scale, for int8.
constexpr int64_t kTokenHeader = 32;

struct ByteBlock {
  std::array<int8_t, kInputsInBlock> values;
  float scale;
  float sum;  // Of the values, scaled.
};

HWY_INLINE Vector LoadScales(const std::byte* block, int64_t strip) {
  return LoadWide(reinterpret_cast<const hwy::float16_t*>(block) + strip * kLanes);
}

struct Int8 {
  static constexpr Quantization kFormat = Quantization::kInt8;
  static constexpr int64_t kTokens = 6;  // By two strips, 12 sums in registers.

  static void Quantize(const float* x, int64_t width, std::byte* token) {
    auto* values = reinterpret_cast<int16_t*>(token + kTokenHeader);
    std::fill(values + width, values + RoundUp(width, kInputsInBlock), 0);
    const float scale = Magnitude(x, width) / 32767;
    Round(x, width, 1 / scale, values);
    std::memcpy(token, &scale, sizeof(scale));
  }

  static float TokenScale(const std::byte* token) { return ReadUnaligned<float>(token); }

  static HWY_INLINE Ints AddPairs(Shorts a, Shorts b, Ints sum) {
#if HWY_ARCH_X86
    Ints unused = hn::Zero(kInts);
    return hn::ReorderWidenMulAccumulate(kInts, a, b, sum, unused);
#else
    return hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, a, b));
#endif
  }

  template <int64_t kTiles, int64_t kCount>
  static HWY_INLINE void AddBlock(const std::array<const std::byte*, kTiles>& blocks, const std::byte* x,
                                  int64_t stride, int64_t block, Vector* totals) {
    constexpr int64_t kStrips = kTiles * kStripsInTile;
    x += block * kInputsInBlock * 2;
    std::array<Ints, kCount * kStrips> sums;
#pragma GCC unroll 24
    for (Ints& sum : sums) sum = hn::Zero(kInts);
#pragma GCC unroll 2
    for (int64_t step = 0; step < kInputsInBlock / 2; ++step) {
      std::array<Shorts, kStrips> weights;
#pragma GCC unroll 8
      for (int64_t s = 0; s < kStrips; ++s) {
        const std::byte* from = blocks[s / kStripsInTile] + kScalesBytes +
                                2 * (step * kOutputsInTile + s % kStripsInTile * kLanes);
        weights[s] = hn::PromoteTo(kShorts, hn::LoadU(hn::Rebind<int8_t, decltype(kShorts)>(),
                                                      reinterpret_cast<const int8_t*>(from)));
      }
#pragma GCC unroll 6
      for (int64_t t = 0; t < kCount; ++t) {
        const Shorts pair =
            hn::BitCast(kShorts, hn::Set(kInts, ReadUnaligned<int32_t>(x + t * stride + 4 * step)));
#pragma GCC unroll 8
        for (int64_t s = 0; s < kStrips; ++s)
          sums[t * kStrips + s] = Settled(AddPairs(weights[s], pair, sums[t * kStrips + s]));
      }
    }
#pragma GCC unroll 8
    for (int64_t s = 0; s < kStrips; ++s) {
      const Vector scales = LoadScales(blocks[s / kStripsInTile], s % kStripsInTile);
#pragma GCC unroll 6
      for (int64_t i = s; i < kCount * kStrips; i += kStrips)
        totals[i] = hn::MulAdd(hn::ConvertTo(kTag, sums[i]), scales, totals[i]);
    }
  }
};

struct Int4 {
  static constexpr Quantization kFormat = Quantization::kInt4;
  static constexpr int64_t kTokens =
      kLanes == 16 ? 6 : 4;  // AVX2's other registers hold both halves of the bytes.
  static_assert(QuadsInSum(15) >= kInputsInBlock / 4);

  static void Quantize(const float* x, int64_t width, std::byte* token) {
    auto* block = reinterpret_cast<ByteBlock*>(token + kTokenHeader);
    for (int64_t at = 0; at < width; at += kInputsInBlock, ++block) {
      const int64_t size = std::min(kInputsInBlock, width - at);
      block->values.fill(0);
      block->scale = Magnitude(x + at, size) / 127;
      block->sum = block->scale * static_cast<float>(hn::ReduceSum(
                                      kInts, Round(x + at, size, 1 / block->scale, block->values.data())));
    }
  }

  static float TokenScale(const std::byte* /*token*/) { return 1; }

  template <int64_t kTiles, int64_t kCount>
  static HWY_INLINE void AddBlock(const std::array<const std::byte*, kTiles>& blocks, const std::byte* x,
                                  int64_t stride, int64_t block, Vector* totals) {
    constexpr int64_t kStrips = kTiles * kStripsInTile;
    const auto input = [&](int64_t t) { return reinterpret_cast<const ByteBlock*>(x + t * stride) + block; };
    std::array<Ints, kCount * kStrips> sums;
#pragma GCC unroll 24
    for (Ints& sum : sums) sum = hn::Zero(kInts);
#pragma GCC unroll 8
    for (int64_t quad = 0; quad < kInputsInBlock / 4; ++quad) {
      std::array<Bytes, kStrips> weights;
#pragma GCC unroll 8
      for (int64_t s = 0; s < kStrips; ++s) {
        const std::byte* from = blocks[s / kStripsInTile] + kScalesBytes +
                                4 * (quad / 2 * kOutputsInTile + s % kStripsInTile * kLanes);
        const Bytes both = hn::LoadU(kBytes, reinterpret_cast<const uint8_t*>(from));
        weights[s] = quad % 2 == 0 ? hn::And(both, hn::Set(kBytes, 15)) : hn::ShiftRight<4>(both);
      }
#pragma GCC unroll 6
      for (int64_t t = 0; t < kCount; ++t) {
        const Ints four = hn::Set(kInts, ReadUnaligned<int32_t>(&input(t)->values[4 * quad]));
#pragma GCC unroll 8
        for (int64_t s = 0; s < kStrips; ++s)
          sums[t * kStrips + s] = Settled(AddQuads(weights[s], four, sums[t * kStrips + s]));
      }
    }
#pragma GCC unroll 8
    for (int64_t s = 0; s < kStrips; ++s) {
      const Vector scales = LoadScales(blocks[s / kStripsInTile], s % kStripsInTile);
      const auto* bits =
          reinterpret_cast<const uint16_t*>(blocks[s / kStripsInTile]) + s % kStripsInTile * kLanes;
      const Vector zeros = hn::ConvertTo(
          kTag,
          hn::And(hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint16_t, Tag>(), bits)), hn::Set(kInts, 15)));
#pragma GCC unroll 6
      for (int64_t t = 0; t < kCount; ++t) {
        const int64_t i = t * kStrips + s;
        const Vector dot = hn::Mul(hn::ConvertTo(kTag, Total(sums[i])), hn::Set(kTag, input(t)->scale));
        totals[i] = hn::MulAdd(hn::NegMulAdd(zeros, hn::Set(kTag, input(t)->sum), dot), scales, totals[i]);
      }
    }
  }
};

struct Work {
  const QuantizedInput& x;
  const std::byte* tiles;
  const Rows& y;
  bool overwrite;
};

// Computes kCount tokens from `token` for kTiles tiles, `gap` apart from `tile`, as far as they come before
// `end`.
template <typename Format, int64_t kTiles, int64_t kCount>
HWY_NOINLINE void MultiplyTiles(const Work& w, int64_t tile, int64_t gap, int64_t end, int64_t token) {
  constexpr int64_t kStrips = kTiles * kStripsInTile;
  constexpr int64_t kBlockBytes = BlockBytes(Format::kFormat);
  const std::byte* x = w.x.data + token * w.x.stride;
  std::array<const std::byte*, kTiles> blocks;
  for (int64_t i = 0; i < kTiles; ++i)
    blocks[i] = w.tiles + std::min(tile + i * gap, end - 1) * w.x.blocks * kBlockBytes;
  std::array<Vector, kCount * kStrips> totals;
  totals.fill(hn::Zero(kTag));
  const bool prefetches = token == 0 && (w.y.count > kMostStreamedTokens || StreamsWantPrefetch());
  for (int64_t block = 0; block < w.x.blocks; ++block) {
    for (int64_t i = 0; prefetches && i < kTiles; ++i) {
      for (int64_t line = 0; line < kBlockBytes; line += 64) PrefetchStream(blocks[i] + line);
    }
    Format::template AddBlock<kTiles, kCount>(blocks, x + kTokenHeader, w.x.stride, block, totals.data());
    for (const std::byte*& next : blocks) next += kBlockBytes;
  }
  for (int64_t t = 0; t < kCount; ++t) {
    const Vector scale = hn::Set(kTag, Format::TokenScale(x + t * w.x.stride));
    for (int64_t s = 0; s < kStrips && tile + s / kStripsInTile * gap < end; ++s) {
      const int64_t output = (tile + s / kStripsInTile * gap) * kOutputsInTile + s % kStripsInTile * kLanes;
      const int64_t count = w.y.width - output;
      if (count <= 0) continue;
      float* to = w.y[token + t] + output;
      Store(hn::MulAdd(totals[t * kStrips + s], scale, w.overwrite ? hn::Zero(kTag) : LoadWide(to, count)),
            to, count);
    }
  }
}

template <typename Format, int64_t kTiles, int64_t kTokens>
void MultiplyRange(const Work& w, int64_t begin, int64_t end) {
  const int64_t gap = CeilDiv(end - begin, kTiles);
  for (int64_t token = 0; token < w.y.count; token += kTokens) {
    WithCount<kTokens>(w.y.count - token, [&](auto count) HWY_ATTR {
      for (int64_t tile = begin; tile < begin + gap; ++tile)
        MultiplyTiles<Format, kTiles, decltype(count)::value>(w, tile, gap, end, token);
    });
  }
}

template <typename Format>
void MultiplyAll(const Work& w) {
  const bool streams = w.y.count <= kMostStreamedTokens;
  const int64_t tiles = CeilDiv(w.y.width, kOutputsInTile);
  const int64_t bytes = tiles * w.x.blocks * BlockBytes(Format::kFormat);
  // With many tokens, a task's weights stay in the L2 cache while they pass.
  const int64_t parts = ShareCount(bytes, w.y.count, streams ? 512 * kKiB : 160 * kKiB);
  const int64_t share = RoundUp(CeilDiv(tiles, parts), streams ? kLoneTiles : kSharedTiles);
  ParallelFor(CeilDiv(tiles, share), [&](int64_t task) HWY_ATTR {
    const int64_t end = std::min((task + 1) * share, tiles);
    if (w.y.count == 1) {
      MultiplyRange<Format, kLoneTiles, 1>(w, task * share, end);
    } else if (streams) {
      MultiplyRange<Format, kStreamedTiles, kMostStreamedTokens>(w, task * share, end);
    } else {
      MultiplyRange<Format, kSharedTiles, Format::kTokens>(w, task * share, end);
    }
  });
}

void Multiply(const QuantizedInput& x, const std::byte* tiles, const Rows& y, bool overwrite) {
  (x.quantization == Quantization::kInt8 ? MultiplyAll<Int8> : MultiplyAll<Int4>)({x, tiles, y, overwrite});
}

void QuantizeRows(const Rows& x, const QuantizedInput& out) {
  ForEachRow(x, [&](int64_t row) HWY_ATTR {
    (out.quantization == Quantization::kInt8 ? Int8::Quantize : Int4::Quantize)(x[row], x.width,
                                                                                out.data + row * out.stride);
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(Multiply);
HWY_EXPORT(QuantizeRows);

int64_t QuantizedInput::Bytes(const Rows& x) { return x.count * (2 * RoundUp(x.width, kInputsInBlock) + 64); }

QuantizedInput::QuantizedInput(const Rows& x, Quantization for_weights, std::byte* storage)
    : quantization(for_weights),
      data(storage),
      blocks(CeilDiv(x.width, kInputsInBlock)),
      stride(Bytes(x.Slice(0, 1))) {
  HWY_DYNAMIC_DISPATCH(QuantizeRows)(x, *this);
}

void MultiplyQuantized(const QuantizedInput& x, const std::byte* tiles, const Rows& y, bool overwrite) {
  HWY_DYNAMIC_DISPATCH(Multiply)(x, tiles, y, overwrite);
}

}  // namespace ballast
#endif
