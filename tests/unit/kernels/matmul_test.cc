#include "core/kernels/matmul.h"

#include <sys/mman.h>

#include <bit>
#include <cmath>

#include "core/base/units.h"
#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Matmul = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Matmul, testing::ValuesIn(AvailableInstructionSets()));

struct GuardedWeights : GuardedBytes {
  GuardedWeights(Dice& dice, int64_t count, DType dtype, bool odd)
      : GuardedBytes(count * SizeOf(dtype), odd), values(count) {
    for (float& value : values) value = Rounded(dice.Real(), dtype);
    Narrow(values.data(), count, dtype, data);
  }

  std::vector<float> values;
};

void Packed(const Product& product) {
  const AnonymousBuffer storage(PackedInput::Floats(product.x) * 4);
  MultiplyPacked(product, PackedInput(product.x, reinterpret_cast<float*>(storage.data())), 0);
}

void ExpectPlainProduct(const Product& p, const std::vector<float>& weights, const RandomRows& before) {
  for (int64_t token = 0; token < p.x.count; ++token) {
    for (int64_t n = 0; n < p.y.width; ++n) {
      double sum = p.overwrite ? 0 : before.rows[token][n];
      double magnitude = std::abs(sum);
      for (int64_t k = 0; k < p.x.width; ++k) {
        const double term =
            double{p.x[token][k]} * weights[p.input_major ? k * p.y.width + n : n * p.x.width + k];
        sum += term;
        magnitude += std::abs(term);
      }
      // Each addition rounds once, and the errors add up like a random walk.
      ASSERT_NEAR(p.y[token][n], sum, magnitude * 0x1p-23 * (1 + std::sqrt(p.x.width))) << token << ", " << n;
    }
    ASSERT_EQ(p.y[token][p.y.width], before.rows[token][p.y.width]) << "it wrote past a row";
  }
}

constexpr auto kShapes = std::to_array<std::array<int64_t, 3>>({{1, 1, 1},
                                                                {9, 418, 101},
                                                                {49, 2, 3},
                                                                {1, 577, 131},
                                                                {2, 64, 48},
                                                                {3, 31, 1025},
                                                                {5, 200, 7},
                                                                {8, 385, 97},
                                                                {11, 33, 301},
                                                                {17, 193, 49},
                                                                {33, 400, 13},
                                                                {259, 37, 55}});

TEST_P(Matmul, EveryKernelMatchesAPlainLoop) {
  for (const auto& [tokens, inputs, outputs] : kShapes) {
    for (const DType dtype : kDTypes) {
      for (int variant = 0; variant < 8; ++variant) {
        SCOPED_TRACE(
            Format("{} x {} x {} of {}, variant {}", tokens, inputs, outputs, NameOf(dtype), variant));
        const GuardedWeights weights(dice, inputs * outputs, dtype, dice.Roll(0, 1) == 1);
        const RandomRows x(dice, tokens, inputs);
        const RandomRows before(dice, tokens, outputs);
        // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its rows.
        const RandomRows y = before;
        const Product product{x.rows, y.rows, weights.data, dtype, (variant & 1) != 0, (variant & 2) != 0};
        ((variant & 4) != 0 ? Packed : MultiplyStreaming)(product);
        ExpectPlainProduct(product, weights.values, before);
      }
    }
  }
}

TEST_P(Matmul, SplitInputsKeepSixteenBits) {
  if (!UsesAmx()) GTEST_SKIP() << "it needs AMX";
  for (const auto& [tokens, half, outputs] : kShapes) {
    SCOPED_TRACE(Format("{} x {} x {}", tokens, 2 * half, outputs));
    const GuardedWeights weights(dice, 2 * half * outputs, DType::kBF16, dice.Roll(0, 1) == 1);
    RandomRows x(dice, tokens, 2 * half);
    for (float& value : x.values) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xFFFFFF00);
    const RandomRows before(dice, tokens, outputs);
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its rows.
    const RandomRows y = before;
    const Product product{x.rows, y.rows, weights.data, DType::kBF16, false, tokens % 2 == 0};
    std::vector<float> storage(PackedInput::Floats(x.rows) + 16, NAN);
    const int64_t aligned = -reinterpret_cast<intptr_t>(storage.data()) / 4 & 15;
    MultiplyPacked(product, {x.rows, &storage[aligned], true}, 0);
    ExpectPlainProduct(product, weights.values, before);
  }
}

}  // namespace
}  // namespace ballast
