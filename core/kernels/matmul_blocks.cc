#include "core/kernels/matmul_blocks.h"

#include "core/base/arithmetic.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_blocks.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/blocks_streamed-inl.h"
#include "core/kernels/blocks_tiled-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// `x` has `count` parts. The rest of the span is zeros.
void RoundSpan(const float* x, int count, int bias, bool by_halves, InputSpan& span) {
  if (count < kPartsInSpan) span = {};
  for (int part = 0; part < count; ++part, x += kPartWidth) {
    const float scale = Magnitude(x, kPartWidth) / 127;
    const Ints first = Round(x, kHalfWidth, 1 / scale, &span.values[InputSpan::Place(part, 0)]);
    const Ints second = Round(x + kHalfWidth, kHalfWidth, 1 / scale, &span.values[InputSpan::Place(part, 1)]);
    const int32_t sum = hn::ReduceSum(kInts, hn::Add(first, second));
    const int32_t apart = by_halves ? hn::ReduceSum(kInts, second) : 0;
    span.scales[part] = scale;
    span.sums[part] = scale * static_cast<float>(sum);
    span.offsets[0][part] = -bias * (sum - apart);
    span.offsets[1][part] = -bias * apart;
  }
}

void RoundRows(const Rows& x, const BlockInput& out) {
  auto* const spans = reinterpret_cast<InputSpan*>(out.data);
  WithSpanFormat(out.type, [&](auto format) HWY_ATTR {
    ForEachRow(x, [&](int64_t token) HWY_ATTR {
      for (int64_t at = 0; at < x.width; at += kSpanWidth) {
        RoundSpan(x[token] + at, std::min<int64_t>(x.width - at, kSpanWidth) / kPartWidth, format.kBias,
                  format.kScalesHalves, spans[at / kSpanWidth * x.count + token]);
      }
    });
  });
}

void MultiplySpans(const BlockInput& x, const std::byte* weights, const Rows& y, bool overwrite,
                   bool streams) {
  WithSpanFormat(x.type, [&](auto format) HWY_ATTR {
    const BlockProduct<decltype(format)> product(x, weights, y, overwrite);
    if (streams || y.count < kTokensInTile) {
      StreamBlocks(product);
    } else {
      TileBlocks(product);
    }
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(RoundRows);
HWY_EXPORT(MultiplySpans);

bool HasIntegerKernel(BlockType type) {
  return HWY_NAMESPACE::WithSpanFormat(type, [](auto /*format*/) {});
}

int64_t BlockInput::Bytes(const Rows& x) {
  static_assert(sizeof(HWY_NAMESPACE::InputSpan) % 64 == 0);
  return x.count * CeilDiv(x.width, HWY_NAMESPACE::kSpanWidth) * sizeof(HWY_NAMESPACE::InputSpan);
}

BlockInput::BlockInput(const Rows& x, BlockType for_weights, std::byte* storage)
    : type(for_weights), data(storage), width(x.width) {
  HWY_DYNAMIC_DISPATCH(RoundRows)(x, *this);
}

void MultiplyBlocks(const BlockInput& x, const std::byte* weights, const Rows& y, bool overwrite,
                    bool streams) {
  HWY_DYNAMIC_DISPATCH(MultiplySpans)(x, weights, y, overwrite, streams);
}

}  // namespace ballast
#endif
