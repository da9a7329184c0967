#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/kernels/matmul.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_streaming.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

// A thread walks this many far-apart rows at once. Each is a stream of its own to the hardware prefetcher,
// which reads memory a third faster than adjacent rows do.
constexpr int64_t kStreams = 4;

// With the streams' 12 sums, 3 inputs and a weight, these fill AVX2's 16 registers. AVX-512 has room for
// more.
constexpr int64_t kTokensAtOnce = kLanes == 16 ? 4 : 3;

constexpr int64_t kTaskBytes = 512 * kKiB;

// The dot products of kRows rows, `gap` rows apart, with kTokens tokens.
template <int64_t kRows, int64_t kTokens, typename T>
HWY_INLINE void DotTile(const Product& p, const T* weights, int64_t row, int64_t gap, int64_t token) {
  const int64_t width = p.x.width;
  const T* first = weights + row * width;
  const float* x = p.x[token];
  std::array<std::array<Vector, kTokens>, kRows> sums;
  for (auto& of_row : sums) of_row.fill(hn::Zero(kTag));
  const auto add = [&](int64_t at, int64_t count) HWY_ATTR {
#pragma GCC unroll 4
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector weight = LoadWide(first + r * gap * width + at, count);
#pragma GCC unroll 4
      for (int64_t t = 0; t < kTokens; ++t) {
        sums[r][t] = hn::MulAdd(weight, LoadWide(x + t * p.x.stride + at, count), sums[r][t]);
      }
    }
  };
  constexpr int64_t kLine = std::max<int64_t>(64 / sizeof(T), kLanes);
  const bool prefetches = StreamsWantPrefetch();
  int64_t at = 0;
  for (; at + kLine <= width; at += kLine) {
    for (int64_t r = 0; prefetches && r < kRows; ++r) PrefetchStream(first + r * gap * width + at);
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kLine; lane += kLanes) add(at + lane, kLanes);
  }
  for (; at < width; at += kLanes) add(at, width - at);
#pragma GCC unroll 4
  for (int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int64_t t = 0; t < kTokens; ++t) {
      float& y = p.y[token + t][row + r * gap];
      y = (p.overwrite ? 0 : y) + hn::ReduceSum(kTag, sums[r][t]);
    }
  }
}

template <typename T>
HWY_FLATTEN void OutputMajor(const Product& p, const T* weights, int64_t begin, int64_t end) {
  const int64_t gap = (end - begin) / kStreams;
  for (int64_t row = begin; row < begin + gap; ++row) {
    for (int64_t token = 0; token < p.x.count; token += kTokensAtOnce) {
      WithCount<kTokensAtOnce>(p.x.count - token, [&](auto tokens) HWY_ATTR {
        DotTile<kStreams, decltype(tokens)::value>(p, weights, row, gap, token);
      });
    }
  }
  for (int64_t row = begin + gap * kStreams; row < end; ++row) {
    for (int64_t token = 0; token < p.x.count; ++token) DotTile<1, 1>(p, weights, row, 0, token);
  }
}

// Adds kRows rows, `gap` rows apart and each scaled by its input, to the outputs from `begin` to `end`.
template <int64_t kRows, typename T>
HWY_INLINE void AddScaledRows(const Product& p, const T* weights, int64_t row, int64_t gap, int64_t begin,
                              int64_t end) {
  const int64_t width = p.y.width;
  const T* first = weights + row * width + begin;
  for (int64_t token = 0; token < p.x.count; ++token) {
    std::array<Vector, kRows> inputs;
    for (int64_t r = 0; r < kRows; ++r) inputs[r] = hn::Set(kTag, p.x[token][row + r * gap]);
    float* y = p.y[token] + begin;
    ForEachVector(end - begin, [&](int64_t at, int64_t count) HWY_ATTR {
      Vector sum = LoadWide(y + at, count);
#pragma GCC unroll 4
      for (int64_t r = 0; r < kRows; ++r) {
        const T* from = first + r * gap * width + at;
        __builtin_prefetch(from + width);  // The hardware cannot foresee the jump to the next row.
        sum = hn::MulAdd(LoadWide(from, count), inputs[r], sum);
      }
      Store(sum, y + at, count);
    });
  }
}

template <typename T>
HWY_FLATTEN void InputMajor(const Product& p, const T* weights, int64_t begin, int64_t end) {
  for (int64_t token = 0; p.overwrite && token < p.x.count; ++token)
    std::fill(p.y[token] + begin, p.y[token] + end, 0);
  const int64_t gap = p.x.width / kStreams;
  for (int64_t row = 0; row < gap; ++row) AddScaledRows<kStreams>(p, weights, row, gap, begin, end);
  for (int64_t row = gap * kStreams; row < p.x.width; ++row) AddScaledRows<1>(p, weights, row, 0, begin, end);
}

void Streaming(const Product& p) {
  const int64_t bytes = p.x.width * p.y.width * SizeOf(p.dtype);
  const int64_t parts = ShareCount(bytes, p.x.count, p.input_major ? bytes : kTaskBytes);
  const int64_t outputs = RoundUp(CeilDiv(p.y.width, parts), 16);  // Threads share no cache line of y.
  ParallelFor(CeilDiv(p.y.width, outputs), [&](int64_t task) HWY_ATTR {
    const int64_t end = std::min((task + 1) * outputs, p.y.width);
    WithElement(p.dtype, [&](auto element) HWY_ATTR {
      const auto* weights = reinterpret_cast<const decltype(element)*>(p.weights);
      if (p.input_major) {
        InputMajor(p, weights, task * outputs, end);
      } else {
        OutputMajor(p, weights, task * outputs, end);
      }
    });
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(Streaming);

void MultiplyStreaming(const Product& product) { HWY_DYNAMIC_DISPATCH(Streaming)(product); }

}  // namespace ballast
#endif
