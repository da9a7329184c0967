#include "core/kernels/scan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/scan.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

constexpr int64_t kTaskChannels = 256;
constexpr int64_t kChains = 4;  // Sums of the output, so that no multiply-add waits for the last.

template <int64_t kWidth>
HWY_FLATTEN void ConvolveChannels(const Rows& x, const Convolution convolution, int64_t first, float* past) {
  const int64_t channels = x.width;
  for (int64_t token = 0; token < x.count; ++token) {
    float* const row = x[token];
    ForEachVector(std::min(kTaskChannels, channels - first), [&](int64_t offset, int64_t count) HWY_ATTR {
      const int64_t at = first + offset;
      Vector sum = convolution.bias == nullptr ? hn::Zero(kTag) : LoadWide(convolution.bias + at, count);
      for (int64_t k = 0; k < kWidth; ++k) {
        const Vector input = LoadWide((k + 1 < kWidth ? past + k * channels : row) + at, count);
        sum = hn::MulAdd(input, LoadWide(convolution.weights + k * channels + at, count), sum);
        if (k > 0) Store(input, past + (k - 1) * channels + at, count);
      }
      if (convolution.silu) sum = hn::Div(sum, hn::Add(hn::Set(kTag, 1.0F), ClampedExp(hn::Neg(sum))));
      Store(sum, row + at, count);
    });
  }
}

void ConvolveAll(const Rows& x, const Convolution& convolution, float* past) {
  ParallelFor(CeilDiv(x.width, kTaskChannels), [&](int64_t task) HWY_ATTR {
    WithCount<kWidestConvolution>(convolution.width, [&](auto width) HWY_ATTR {
      ConvolveChannels<width>(x, convolution, task * kTaskChannels, past);
    });
  });
}

HWY_INLINE Vector Softplus(Vector x) {
  return hn::IfThenElse(hn::Gt(x, hn::Set(kTag, 20.0F)), x, hn::Log1p(kTag, ClampedExp(x)));
}

// Runs every token through up to one vector of channels, whose state, [state_size][count], stays in the L1
// cache.
template <bool kHeads>
HWY_INLINE void ScanChannels(const SelectiveScan& s, int64_t head, int64_t channel, int64_t count) {
  const ScanSpec& spec = s.spec;
  const int64_t size = spec.state_size;
  const int64_t group = kHeads ? head / (spec.heads / spec.groups) * size : 0;
  const Vector skip = kHeads ? hn::Set(kTag, s.d[head]) : LoadWide(s.d + channel, count);
  float* state = s.state + channel * size;
  for (int64_t token = 0; token < s.x.count; ++token) {
    Vector dt = Softplus(kHeads ? hn::Set(kTag, s.dt[token][head] + s.dt_bias[head])
                                : LoadWide(s.dt[token] + channel, count));
    dt = hn::Clamp(dt, hn::Set(kTag, spec.least_dt), hn::Set(kTag, spec.most_dt));
    const Vector shared = kHeads ? ClampedExp(hn::Mul(dt, hn::Set(kTag, s.a[head]))) : dt;
    const Vector x = LoadWide(s.x[token] + channel, count);
    const Vector input = hn::Mul(dt, x);
    const float* b = s.b[token] + group;
    const float* c = s.c[token] + group;

    std::array<Vector, kChains> sums;
    sums.fill(hn::Zero(kTag));
    const auto advance = [&](int64_t n, Vector& sum) HWY_ATTR {
      const Vector kept =
          kHeads ? shared : ClampedExp(hn::Mul(dt, LoadWide(s.a + n * spec.channels + channel, count)));
      const Vector next =
          hn::MulAdd(kept, LoadWide(state + n * count, count), hn::Mul(input, hn::Set(kTag, b[n])));
      Store(next, state + n * count, count);
      sum = hn::MulAdd(next, hn::Set(kTag, c[n]), sum);
    };
    int64_t n = 0;
    for (; n + kChains <= size; n += kChains) {
      for (int64_t i = 0; i < kChains; ++i) advance(n + i, sums[i]);
    }
    for (; n < size; ++n) advance(n, sums[0]);
    Store(hn::MulAdd(skip, x, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))),
          s.out[token] + channel, count);
  }
}

template <bool kHeads>
HWY_FLATTEN void ScanRun(const SelectiveScan& s, int64_t head, int64_t first, int64_t channels) {
  ForEachVector(channels, [&](int64_t at, int64_t count)
                              HWY_ATTR { ScanChannels<kHeads>(s, head, first + at, count); });
}

void ScanAll(const SelectiveScan& s) {
  const bool heads = s.spec.heads > 0;
  const int64_t run = heads ? s.spec.head_size : kTaskChannels / 4;
  ParallelFor(CeilDiv(s.spec.channels, run), [&](int64_t task) HWY_ATTR {
    (heads ? ScanRun<true> : ScanRun<false>)(s, task, task * run,
                                             std::min(run, s.spec.channels - task * run));
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(ConvolveAll);
HWY_EXPORT(ScanAll);

void Convolve(const Rows& x, const Convolution& convolution, float* past) {
  HWY_DYNAMIC_DISPATCH(ConvolveAll)(x, convolution, past);
}

void Scan(const SelectiveScan& scan) { HWY_DYNAMIC_DISPATCH(ScanAll)(scan); }

}  // namespace ballast
#endif
