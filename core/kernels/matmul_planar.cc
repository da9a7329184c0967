#include "core/kernels/matmul_planar.h"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"
#include "core/base/units.h"
#include "core/kernels/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/matmul_planar.cc"
#include <hwy/foreach_target.h>
#include "core/kernels/planar_codes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace ballast::HWY_NAMESPACE {
namespace {

constexpr int64_t kLinesAtOnce = 128;  // The usual group.
// Each token has this many sums under way, of lines or of vectors of columns, which hides their latency.
constexpr int64_t kSums = 4;

template <int64_t kTokens>
using Sums = std::array<std::array<Vector, kTokens>, kSums>;

template <int64_t kTokens>
HWY_INLINE Sums<kTokens> ZeroSums() {
  Sums<kTokens> sums;
  for (auto& of_tokens : sums) of_tokens.fill(hn::Zero(kTag));
  return sums;
}

// The dot products of up to kRows lines, which are the outputs from `output`, with kTokens tokens. Inlined,
// it would be short of registers.
template <Packing kPacking, int64_t kRows, int64_t kTokens>
HWY_NOINLINE HWY_FLATTEN void DotLines(const Product& p, const CodedForm& form,
                                       std::span<const CodedLine> given, int64_t output, int64_t token) {
  constexpr bool kFloating = kPacking == Packing::kFp8 || kPacking == Packing::kFp4;
  constexpr int64_t kStepBytes = kStreamedColumns * BitsOf(kPacking) / 8;
  const int64_t count = std::ssize(given);
  std::array<CodedLine, kRows> lines;
  for (int64_t i = 0; i < kRows; ++i) lines[i] = given[std::min(i, count - 1)];
  const int64_t width = p.x.width;
  const int64_t stride = p.x.stride;
  // The next lines lie side by side, so they are asked for as one stream.
  const std::byte* later = lines[0].codes + kSums * (lines[1].codes - lines[0].codes);
  const float* x = p.x[token];
  Sums<kTokens> sums = ZeroSums<kTokens>();
  for (int64_t group = 0, start = 0, byte = 0; start < width; ++group, start += form.group_width) {
    std::array<Vector, kRows> scales;
    std::array<Vector, kRows> offsets;
#pragma GCC unroll 4
    for (int64_t i = 0; i < kRows; ++i) {
      scales[i] = hn::Mul(ScaleAt(form.scales, lines[i].scales, group), hn::Set(kTag, UnitOf(kPacking)));
      offsets[i] = hn::Mul(scales[i], hn::Set(kTag, ZeroAt<kPacking>(form.zeros, lines[i], group)));
    }
    const int64_t end = std::min(start + form.group_width, width);
    for (int64_t at = start; at < end; at += kStreamedColumns, byte += kStepBytes) {
      __builtin_prefetch(later + kRows * byte, 0, 2);
#pragma GCC unroll 4
      for (int64_t lane = 0; lane < kStreamedColumns; lane += kLanes) {
#pragma GCC unroll 4
        for (int64_t i = 0; i < kRows; ++i) {
          const Vector codes = Codes<kPacking>(lines[i].codes + byte, lane, kLanes, 0);
          const Vector weight =
              kFloating ? hn::Mul(codes, scales[i]) : hn::MulSub(codes, scales[i], offsets[i]);
#pragma GCC unroll 4
          for (int64_t t = 0; t < kTokens; ++t)
            sums[i][t] = hn::MulAdd(weight, LoadWide(x + t * stride + at + lane), sums[i][t]);
        }
      }
    }
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
    for (int64_t t = 0; t < kTokens; ++t) {
      if (i >= count) return;
      float& y = p.y[token + t][output + i];
      y = (p.overwrite ? 0 : y) + hn::ReduceSum(kTag, sums[i][t]);
    }
  }
}

template <Packing kPacking>
void OutputMajor(const Product& p, const CodedForm& form, std::span<const CodedLine> lines, int64_t output) {
  constexpr int64_t kMostTokens = 4;
  for (int64_t i = 0; i < std::ssize(lines); i += kSums) {
    const std::span some = lines.subspan(i, std::min(kSums, std::ssize(lines) - i));
    for (int64_t token = 0; token < p.x.count; token += kMostTokens) {
      WithCount<kMostTokens>(p.x.count - token, [&](auto tokens) HWY_ATTR {
        // With several tokens, 16 registers hold the sums and scales of only two lines.
        constexpr int64_t kTokens = decltype(tokens)::value;
        constexpr int64_t kRows = kTokens > 1 && kLanes < 16 ? 2 : kSums;
        for (int64_t row = 0; row < std::ssize(some); row += kRows)
          DotLines<kPacking, kRows, kTokens>(p, form, some.subspan(row), output + i + row, token);
      });
    }
  }
}

// Some columns of one group of inputs.
struct Strip {
  int64_t first = 0;
  int64_t columns = 0;
  HWY_ALIGN std::array<float, kMostWidened> scales;
  HWY_ALIGN std::array<float, kMostWidened> zeros;
};

// Adds lines, which are the inputs from `input`, to the strip's outputs. The codes are summed as they are,
// and the zero point and the scale are applied once to the sum.
template <Packing kPacking, int64_t kTokens>
HWY_NOINLINE HWY_FLATTEN void AddLines(const Product& p, std::span<const CodedLine> lines, int64_t input,
                                       int64_t token, const Strip& strip) {
  const float* x = p.x[token] + input;
  const int64_t stride = p.x.stride;
  std::array<float, kTokens> totals{};
  for (int64_t t = 0; t < kTokens; ++t) {
    for (int64_t line = 0; line < std::ssize(lines); ++line) totals[t] += x[t * stride + line];
  }
  const auto add = [&](auto vectors, int64_t at, int64_t lanes) HWY_ATTR {
    const int64_t column = strip.first + at;
    Sums<kTokens> sums = ZeroSums<kTokens>();
    for (int64_t line = 0; line < std::ssize(lines); ++line) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < vectors; ++i) {
        const Vector codes =
            Codes<kPacking>(lines[line].codes, column + i * kLanes, lanes, lines[line].place);
#pragma GCC unroll 4
        for (int64_t t = 0; t < kTokens; ++t)
          sums[i][t] = hn::MulAdd(codes, hn::Set(kTag, x[t * stride + line]), sums[i][t]);
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < vectors; ++i) {
      const Vector scale = hn::Load(kTag, &strip.scales[at + i * kLanes]);
      const Vector zero = hn::Load(kTag, &strip.zeros[at + i * kLanes]);
#pragma GCC unroll 4
      for (int64_t t = 0; t < kTokens; ++t) {
        float* y = p.y[token + t] + column + i * kLanes;
        const Vector steps = hn::NegMulAdd(zero, hn::Set(kTag, totals[t]), sums[i][t]);
        Store(hn::MulAdd(steps, scale, LoadWide(y, lanes)), y, lanes);
      }
    }
  };
  int64_t at = 0;
  for (; at + kSums * kLanes <= strip.columns; at += kSums * kLanes)
    add(std::integral_constant<int64_t, kSums>(), at, kLanes);
  for (; at < strip.columns; at += kLanes) add(std::integral_constant<int64_t, 1>(), at, strip.columns - at);
}

template <Packing kPacking>
void InputMajor(const Product& p, const CodedForm& form, std::span<const CodedLine> lines, int64_t input,
                Strip& strip) {
  // Each stored row is a stream to the prefetcher, which follows only so many.
  constexpr int64_t kMostLines = kPacking == Packing::kAwq4 ? 16 : 32;
  constexpr int64_t kTokensAtOnce = kLanes == 16 ? 4 : 2;
  for (int64_t first = 0, count = 0; first < std::ssize(lines); first += count) {
    const CodedLine& line = lines[first];
    if (first == 0 || line.scales != lines[first - 1].scales) {
      WidenScales(form.scales, line.scales, strip.first, strip.columns, strip.scales.data());
      WidenZeros<kPacking>(form.zeros, line.zeros, strip.first, strip.columns, strip.zeros.data());
    }
    const int64_t most = std::min(kMostLines, std::ssize(lines) - first);
    count = 1;
    while (count < most && lines[first + count].scales == line.scales) ++count;
    for (int64_t token = 0; token < p.x.count; token += kTokensAtOnce) {
      WithCount<kTokensAtOnce>(p.x.count - token, [&](auto tokens) HWY_ATTR {
        AddLines<kPacking, decltype(tokens)::value>(p, lines.subspan(first, count), input + first, token,
                                                    strip);
      });
    }
  }
}

// Computes the outputs from `begin` to `end`.
template <Packing kPacking>
void StreamOutputs(const Product& p, const CodedForm& form, const LineFinder& find, int64_t begin,
                   int64_t end) {
  std::array<CodedLine, kLinesAtOnce> storage;
  const auto lines_from = [&](int64_t first, int64_t limit) {
    const std::span lines(storage.data(), std::min(kLinesAtOnce, limit - first));
    find(first, lines);
    return lines;
  };
  if constexpr (IsInputMajor(kPacking)) {
    for (int64_t token = 0; p.overwrite && token < p.x.count; ++token)
      std::fill(p.y[token] + begin, p.y[token] + end, 0);
    Strip strip;
    for (int64_t input = 0; input < p.x.width; input += kLinesAtOnce) {
      const std::span lines = lines_from(input, p.x.width);
      for (strip.first = begin; strip.first < end; strip.first += kMostWidened) {
        strip.columns = std::min(kMostWidened, end - strip.first);
        InputMajor<kPacking>(p, form, lines, input, strip);
      }
    }
  } else {
    for (int64_t output = begin; output < end; output += kLinesAtOnce)
      OutputMajor<kPacking>(p, form, lines_from(output, end), output);
  }
}

void StreamAny(const Product& p, const CodedForm& form, const LineFinder& find) {
  constexpr int64_t kTaskBytes = kMiB;
  const int64_t bytes = 2 * p.x.width * p.y.width;  // A code takes about as long as a bf16.
  const int64_t parts = ShareCount(bytes, p.x.count, p.input_major ? bytes : kTaskBytes);
  const int64_t outputs = RoundUp(CeilDiv(p.y.width, parts), 16);  // Threads share no cache line of y.
  ParallelFor(CeilDiv(p.y.width, outputs), [&](int64_t task) HWY_ATTR {
    const int64_t end = std::min((task + 1) * outputs, p.y.width);
    WithPacking(form.packing, [&](auto packing) HWY_ATTR {
      StreamOutputs<decltype(packing)::value>(p, form, find, task * outputs, end);
    });
  });
}

}  // namespace
}  // namespace ballast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ballast {

HWY_EXPORT(StreamAny);

bool CanStream(const CodedForm& form, int64_t width) {
  return IsInputMajor(form.packing) || (form.column_groups == nullptr && width % kStreamedColumns == 0 &&
                                        form.group_width % kStreamedColumns == 0);
}

void StreamCodedLines(const Product& product, const CodedForm& form, const LineFinder& find) {
  HWY_DYNAMIC_DISPATCH(StreamAny)(product, form, find);
}

}  // namespace ballast
#endif
