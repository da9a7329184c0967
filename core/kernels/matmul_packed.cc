// Tokens lie along the vector lanes and weights are broadcast. So the weights need no transposing in either
// layout, only widening, and each output is one chain of multiply-adds in input order: its bits do not depend
// on the tiling, the threads or the other tokens.

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/kernels/matmul.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_packed.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// A tile's sums stay in registers: 12 of 16, or 24 of the 32 that AVX-512 and NEON have.
constexpr int64_t kTileOutputs = (kLanes == 16 || HWY_ARCH_ARM_A64) ? 12 : 6;
constexpr int64_t kTileTokens = 2 * kLanes;

// A panel of widened weights is used for up to kPanelTokens. One tile of inputs, 12 KiB with AVX2, stays in
// the L1 cache while the panel passes by.
constexpr int64_t kPanelOutputs = 48;
constexpr int64_t kPanelInputs = 192;
constexpr int64_t kPanelTokens = 256;

// The distances in a panel between the weights of adjacent outputs, and of adjacent inputs.
template <bool kInputMajor>
constexpr int64_t kOutputStep = kInputMajor ? 1 : kPanelInputs;
template <bool kInputMajor>
constexpr int64_t kInputStep = kInputMajor ? kPanelOutputs : 1;

// Asks for the next panel's weights a cache line at a time, between tiles, so that the wait for memory
// overlaps with arithmetic.
struct Lookahead {
  const std::byte* line = nullptr;
  int64_t lines_per_row = 0;
  int64_t row_bytes = 0;
  int64_t rows = 0;
  int64_t at = 0;

  void Advance(int64_t lines) {
    for (; lines > 0 && rows > 0; --lines) {
      __builtin_prefetch(line + at * 64, 0, 2);
      if (++at < lines_per_row) continue;
      at = 0;
      line += row_bytes;
      --rows;
    }
  }
};

template <bool kInputMajor>
HWY_INLINE void MultiplyTile(const float* HWY_RESTRICT panel, const float* HWY_RESTRICT x, int64_t inputs,
                             bool first, float* HWY_RESTRICT tile) {
  std::array<Vector, 2 * kTileOutputs> sums;
#pragma GCC unroll 24
  for (int64_t i = 0; i < 2 * kTileOutputs; ++i)
    sums[i] = first ? hn::Zero(kTag) : hn::Load(kTag, tile + i * kLanes);
#pragma GCC unroll 4
  for (int64_t k = 0; k < inputs; ++k) {
    const Vector low = hn::Load(kTag, x + k * kTileTokens);
    const Vector high = hn::Load(kTag, x + k * kTileTokens + kLanes);
#pragma GCC unroll 12
    for (int64_t n = 0; n < kTileOutputs; ++n) {
      const Vector weight = hn::Set(kTag, panel[n * kOutputStep<kInputMajor> + k * kInputStep<kInputMajor>]);
      sums[2 * n] = hn::MulAdd(weight, low, sums[2 * n]);
      sums[2 * n + 1] = hn::MulAdd(weight, high, sums[2 * n + 1]);
    }
  }
#pragma GCC unroll 24
  for (int64_t i = 0; i < 2 * kTileOutputs; ++i) hn::Store(sums[i], kTag, tile + i * kLanes);
}

// Widens `rows` runs of `count` elements. Each run is padded with zeros to a whole vector.
void WidenPanel(const std::byte* from, DType dtype, int64_t from_stride, int64_t rows, int64_t count,
                float* to, int64_t to_stride) {
  WithElement(dtype, [&](auto element) HWY_ATTR {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* run = reinterpret_cast<const decltype(element)*>(from) + row * from_stride;
      ForEachVector(count, [&](int64_t at, int64_t lanes) HWY_ATTR {
        hn::Store(LoadWide(run + at, lanes), kTag, to + row * to_stride + at);
      });
    }
  });
}

// `sums` is [tile of tokens][output][token of the tile].
void WriteOutputs(const float* sums, const Rows& y, bool overwrite) {
  for (int64_t token = 0; token < y.count; ++token) {
    const float* from = sums + token / kTileTokens * kPanelOutputs * kTileTokens + token % kTileTokens;
    float* to = y[token];
    if (overwrite) {
      for (int64_t n = 0; n < y.width; ++n) to[n] = from[n * kTileTokens];
    } else {
      for (int64_t n = 0; n < y.width; ++n) to[n] += from[n * kTileTokens];
    }
  }
}

// Computes `y`, which is up to kPanelOutputs from `output` for up to kPanelTokens, whose tiles start at `x`.
template <bool kInputMajor>
void MultiplyPanels(const Product& p, const float* x, int64_t tile_stride, int64_t output, const Rows& y) {
  HWY_ALIGN std::array<float, kPanelOutputs * kPanelInputs> panel;
  HWY_ALIGN std::array<float, kPanelOutputs * kPanelTokens> sums;
  if (y.width % kTileOutputs != 0) panel.fill(0);  // The last tile reads past the outputs there are.
  const int64_t element = SizeOf(p.dtype);
  const int64_t stride = kInputMajor ? p.y.width : p.x.width;
  const auto corner = [&](int64_t input) {
    return p.weights + (kInputMajor ? input * stride + output : output * stride + input) * element;
  };
  const int64_t token_tiles = CeilDiv(y.count, kTileTokens);
  for (int64_t input = 0; input < p.x.width; input += kPanelInputs) {
    const int64_t inputs = std::min(kPanelInputs, p.x.width - input);
    const int64_t runs = kInputMajor ? inputs : y.width;
    const int64_t run = kInputMajor ? y.width : inputs;
    WidenPanel(corner(input), p.dtype, stride, runs, run, panel.data(),
               kInputMajor ? kPanelOutputs : kPanelInputs);
    const bool more = input + inputs < p.x.width;
    Lookahead next{corner(input + inputs), CeilDiv(run * element, 64) + 1, stride * element, more ? runs : 0};
    const int64_t lines = CeilDiv(next.lines_per_row * runs, token_tiles * CeilDiv(y.width, kTileOutputs));
    for (int64_t tile = 0; tile < token_tiles; ++tile) {
      for (int64_t n = 0; n < y.width; n += kTileOutputs) {
        next.Advance(lines);
        MultiplyTile<kInputMajor>(&panel[n * kOutputStep<kInputMajor>],
                                  x + tile * tile_stride + input * kTileTokens, inputs, input == 0,
                                  &sums[(tile * kPanelOutputs + n) * kTileTokens]);
      }
    }
  }
  WriteOutputs(sums.data(), y, p.overwrite);
}

void Packed(const Product& p, const PackedInput& packed, int64_t first_input) {
  const int64_t outputs =
      std::min(kPanelOutputs, RoundUp(CeilDiv(p.y.width, ComputeThreads()), kTileOutputs));
  const int64_t tile_stride = packed.inputs * kTileTokens;
  // One panel of tokens at a time, so that its inputs stay in the cache while the weights pass.
  const int64_t panels = CeilDiv(p.y.width, outputs);
  ParallelFor(panels * CeilDiv(p.y.count, kPanelTokens), [&](int64_t task) HWY_ATTR {
    const int64_t output = task % panels * outputs;
    const int64_t token = task / panels * kPanelTokens;
    const Rows y = p.y.Columns(output, std::min(outputs, p.y.width - output))
                       .Slice(token, std::min(kPanelTokens, p.y.count - token));
    const float* x = packed.data + token / kTileTokens * tile_stride + first_input * kTileTokens;
    (p.input_major ? MultiplyPanels<true> : MultiplyPanels<false>)(p, x, tile_stride, output, y);
  });
}

void Pack(const Rows& x, float* storage) {
  ParallelFor(CeilDiv(x.count, kTileTokens), [&](int64_t tile) HWY_ATTR {
    float* to = storage + tile * x.width * kTileTokens;
    const int64_t tokens = std::min(kTileTokens, x.count - tile * kTileTokens);
    if (tokens < kTileTokens) std::fill_n(to, x.width * kTileTokens, 0);
    constexpr int64_t kRun = 64;  // What one run writes stays in the L1 cache.
    for (int64_t begin = 0; begin < x.width; begin += kRun) {
      const int64_t end = std::min(begin + kRun, x.width);
      for (int64_t token = 0; token < tokens; ++token) {
        const float* from = x[tile * kTileTokens + token];
        for (int64_t k = begin; k < end; ++k) to[k * kTileTokens + token] = from[k];
      }
    }
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(Pack);
HWY_EXPORT(Packed);

int64_t PackedInput::Floats(const Rows& x) { return RoundUp(x.count, 32) * x.width; }

PackedInput::PackedInput(const Rows& x, float* storage) : data(storage), inputs(x.width) {
  HWY_DYNAMIC_DISPATCH(Pack)(x, storage);
}

void MultiplyPacked(const Product& product, const PackedInput& packed, int64_t first_input) {
  HWY_DYNAMIC_DISPATCH(Packed)(product, packed, first_input);
}

}  // namespace ballast
#endif
