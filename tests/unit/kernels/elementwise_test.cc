#include "core/kernels/elementwise.h"

#include <cmath>
#include <numbers>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Elementwise = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Elementwise, testing::ValuesIn(AvailableInstructionSets()));

template <typename Plain>
void ExpectEach(const Rows& found, const Plain& plain) {
  for (int64_t row = 0; row < found.count; ++row) {
    for (int64_t i = 0; i < found.width; ++i) {
      const double expected = plain(row, i);
      ASSERT_NEAR(found[row][i], expected, 4e-6 * (1 + std::abs(expected))) << row << ", " << i;
    }
  }
}

double PlainActivation(ActivationFunction function, double x) {
  switch (function) {
    case ActivationFunction::kSilu:
      return x / (1 + std::exp(-x));
    case ActivationFunction::kGelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case ActivationFunction::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case ActivationFunction::kQuickGelu:
      return x / (1 + std::exp(-1.702 * x));
    case ActivationFunction::kTanh:
      return std::tanh(x);
    case ActivationFunction::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case ActivationFunction::kIdentity:
      return x;
    case ActivationFunction::kRelu:
      break;
  }
  return std::max(x, 0.0);
}

TEST_P(Elementwise, ActivationsMatchTheirDefinitionsNearZeroAndFarFromIt) {
  using enum ActivationFunction;
  for (const ActivationFunction function :
       {kSilu, kGelu, kGeluTanh, kQuickGelu, kRelu, kTanh, kSigmoid, kIdentity}) {
    for (const float scale : {4.0F, 3000.0F}) {
      const RandomRows x(dice, 70, 301, scale);
      const RandomRows factor(dice, 70, 301);
      const std::array<RandomRows, 2> out = {x, x};
      Activate(out[0].rows, function, nullptr);
      Activate(out[1].rows, function, &factor.rows);
      ExpectEach(out[0].rows,
                 [&](int64_t row, int64_t i) { return PlainActivation(function, x.rows[row][i]); });
      ExpectEach(out[1].rows, [&](int64_t row, int64_t i) {
        return PlainActivation(function, x.rows[row][i]) * factor.rows[row][i];
      });
    }
  }
}

TEST_P(Elementwise, NormsMatchAPlainLoop) {
  constexpr int64_t kWidth = 37;
  const RandomRows x(dice, 90, 3 * kWidth);
  const RandomRows out(dice, 90, 3 * kWidth);
  const RandomRows learned(dice, 2, kWidth);
  for (const float* bias : {static_cast<float*>(nullptr), learned.rows[1]}) {
    Normalize(x.rows, kWidth, learned.rows[0], bias, 0.01F, bias != nullptr, out.rows);
    ExpectEach(out.rows, [&](int64_t row, int64_t i) {
      const std::span<const float> run(x.rows[row] + i / kWidth * kWidth, kWidth);
      double mean = 0;
      double variance = 0;
      for (const double value : run) mean += bias == nullptr ? 0 : value / kWidth;
      for (const double value : run) variance += (value - mean) * (value - mean) / kWidth;
      return (x.rows[row][i] - mean) / std::sqrt(variance + 0.01) * learned.rows[0][i % kWidth] +
             (bias == nullptr ? 0 : bias[i % kWidth]);
    });
  }
}

TEST_P(Elementwise, AddAndRotateMatchAPlainLoop) {
  constexpr int64_t kHalf = 19;
  const RandomRows x(dice, 5, 6 * kHalf);
  const RandomRows other(dice, 5, 6 * kHalf);
  const std::array<RandomRows, 2> out = {x, x};
  Add(out[0].rows, other.rows);
  ExpectEach(out[0].rows, [&](int64_t row, int64_t i) { return x.rows[row][i] + other.rows[row][i]; });
  Rotate(out[1].rows, 2 * kHalf, other.rows.Columns(0, 2 * kHalf));
  ExpectEach(out[1].rows, [&](int64_t row, int64_t i) {
    const float partner = i / kHalf % 2 == 0 ? -x.rows[row][i + kHalf] : x.rows[row][i - kHalf];
    return x.rows[row][i] * other.rows[row][i % kHalf] + partner * other.rows[row][kHalf + i % kHalf];
  });
}

}  // namespace
}  // namespace ballast
