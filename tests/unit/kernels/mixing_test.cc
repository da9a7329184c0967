#include "core/kernels/mixing.h"

#include <array>
#include <cmath>
#include <limits>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Mixing = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Mixing, testing::ValuesIn(AvailableInstructionSets()));

TEST_P(Mixing, TheClampedSwigluMatchesAPlainLoop) {
  for (const bool interleaved : {true, false}) {
    for (const int64_t width : {1, 5, 43, 301}) {
      const RandomRows x(dice, 9, 2 * width, 6);
      const std::array<RandomRows, 1> out = {x};
      ActivateClamped(out[0].rows, 3, interleaved);
      for (int64_t row = 0; row < 9; ++row) {
        for (int64_t i = 0; i < width; ++i) {
          const double gate = std::min(x.rows[row][interleaved ? 2 * i : i], 3.0F);
          const double factor =
              std::clamp(x.rows[row][interleaved ? 2 * i + 1 : width + i], -3.0F, 3.0F) + 1.0;
          ASSERT_NEAR(out[0].rows[row][i], gate / (1 + std::exp(-1.702 * gate)) * factor, 2e-5);
        }
      }
    }
  }
}

TEST_P(Mixing, RowsAreAddedToTheirTargetsAndOneThatIsNotFiniteIsFound) {
  constexpr int64_t kWidth = 9001;
  const std::vector<int32_t> targets = {2, 0, 2, 2, 1};
  const std::vector<float> weights = {0.5, -1, 0.25, 2, 0};
  const RandomRows x(dice, 5, kWidth);
  const RandomRows start(dice, 3, kWidth);
  const std::array<RandomRows, 2> copies = {start, start};
  const auto& [plain, sum] = copies;
  EXPECT_EQ(AddWeighted(x.rows, targets, weights, sum.rows), -1);
  for (int64_t row = 0; row < 5; ++row) {
    for (int64_t i = 0; i < kWidth; ++i) plain.rows[targets[row]][i] += weights[row] * x.rows[row][i];
  }
  for (int64_t row = 0; row < 3; ++row) {
    for (int64_t i = 0; i < kWidth; ++i) ASSERT_NEAR(sum.rows[row][i], plain.rows[row][i], 1e-5);
  }

  x.rows[3][kWidth - 1] = std::numeric_limits<float>::infinity();
  EXPECT_EQ(AddWeighted(x.rows, targets, weights, sum.rows), 3);
}

}  // namespace

}  // namespace ballast
