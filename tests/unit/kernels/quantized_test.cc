#include "core/formats/quantized.h"

#include <gtest/gtest.h>

#include <cmath>

#include "core/base/digest.h"
#include "core/kernels/matmul_quantized.h"
#include "core/os/anonymous_buffer.h"
#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

constexpr std::array kQuantizations = {Quantization::kInt8, Quantization::kInt4};

// Weights as [output][input], before and after.
struct Quantized {
  Quantized(Quantization quantization, int64_t inputs, int64_t outputs, const std::function<float()>& next)
      : given(RoundUp(outputs, kOutputsInTile) * inputs),
        kept(given.size()),
        tiles(QuantizedBytes(quantization, inputs, outputs)) {
    std::generate_n(given.begin(), outputs * inputs, next);
    for (int64_t first = 0; first < outputs; first += kOutputsInTile) {
      std::vector<float> tile(RoundUp(inputs, kInputsInBlock) * kOutputsInTile);
      for (int64_t i = 0; i < kOutputsInTile * inputs; ++i)
        tile[i % inputs * kOutputsInTile + i / inputs] = given[first * inputs + i];
      std::byte* stored = &tiles[first / kOutputsInTile * TileBytes(quantization, inputs)];
      fits = QuantizeTile(quantization, tile.data(), inputs, stored) && fits;
      DequantizeTile(quantization, stored, inputs, &kept[first * inputs]);
    }
  }

  std::vector<float> given, kept;
  std::vector<std::byte> tiles;
  bool fits = true;
};

TEST(Quantizing, ErrorsAreThoseOfEvenSteps) {
  Dice dice(1);
  for (const auto& [quantization, levels] :
       {std::pair(Quantization::kInt8, 254), std::pair(Quantization::kInt4, 15)}) {
    for (const float scale : {0.01F, 1.0F, 5000.0F}) {
      const Quantized weights(quantization, 320, 48, [&] { return scale * dice.Real(); });
      double squares = 0;
      for (size_t i = 0; i < weights.given.size(); ++i)
        squares += std::pow(weights.given[i] - weights.kept[i], 2);
      EXPECT_LT(std::sqrt(squares / (320 * 48)), 2 * scale / levels / std::sqrt(12))
          << levels << " of " << scale;
    }
  }
}

TEST(Quantizing, ZerosStayAndWhatCannotBeHeldIsRefused) {
  for (const Quantization quantization : kQuantizations) {
    const Quantized zeros(quantization, 33, 17, [] { return 0.0F; });
    EXPECT_EQ(zeros.kept, zeros.given);
    for (const float value : {NAN, INFINITY, -1e9F})
      EXPECT_FALSE(Quantized(quantization, 33, 17, [value] { return value; }).fits);
  }
}

// Derived files are to be the same on every CPU, and in every release of their format.
TEST(Quantizing, TheBytesAreThoseOfFormatOne) {
  Digest digest;
  for (const Quantization quantization : kQuantizations) {
    uint32_t state = 1;
    const auto next = [&] {
      return static_cast<float>((state = state * 1664525 + 1013904223) >> 12) / 0x1p20F - 0.375F;
    };
    digest = digest.WithAll(std::span<const std::byte>(Quantized(quantization, 1000, 100, next).tiles));
  }
  EXPECT_EQ(digest.Hex(), "f0d6e1bf45826b671ed433ebec6e9946");
}

using QuantizedMatmul = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, QuantizedMatmul, testing::ValuesIn(AvailableInstructionSets()));

// Rounds a token's inputs as the kernels are said to.
std::vector<double> RoundedInputs(const float* x, int64_t width, Quantization quantization) {
  const int64_t run = quantization == Quantization::kInt8 ? width : kInputsInBlock;
  std::vector<double> rounded;
  for (int64_t first = 0; first < width; first += run) {
    const std::span values(x + first, std::min(run, width - first));
    const float step = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); })) /
                       (quantization == Quantization::kInt8 ? 32767.0F : 127.0F);
    for (const float value : values) rounded.push_back(double{std::nearbyint(value * (1 / step))} * step);
  }
  return rounded;
}

TEST_P(QuantizedMatmul, MatchesAPlainLoop) {
  constexpr auto kQuantizedShapes = std::to_array<std::array<int64_t, 3>>({{1, 1, 1},
                                                                           {1, 577, 131},
                                                                           {2, 64, 48},
                                                                           {3, 31, 1025},
                                                                           {5, 200, 7},
                                                                           {8, 385, 97},
                                                                           {13, 33, 301},
                                                                           {70, 96, 55}});
  for (const auto& [tokens, inputs, outputs] : kQuantizedShapes) {
    for (int variant = 0; variant < 4; ++variant) {
      const Quantization quantization = kQuantizations[variant / 2];
      const bool overwrite = variant % 2 == 0;
      SCOPED_TRACE(Format("{} x {} x {}, variant {}", tokens, inputs, outputs, variant));
      const Quantized weights(quantization, inputs, outputs, [&] { return dice.Real(); });
      const RandomRows x(dice, tokens, inputs);
      const RandomRows before(dice, tokens, outputs);
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its rows.
      const RandomRows y = before;
      const AnonymousBuffer storage(QuantizedInput::Bytes(x.rows));
      MultiplyQuantized({x.rows, quantization, storage.data()}, weights.tiles.data(), y.rows, overwrite);
      for (int64_t token = 0; token < tokens; ++token) {
        const std::vector<double> rounded = RoundedInputs(x.rows[token], inputs, quantization);
        for (int64_t n = 0; n < outputs; ++n) {
          double sum = overwrite ? 0 : before.rows[token][n];
          for (int64_t k = 0; k < inputs; ++k) sum += rounded[k] * weights.kept[n * inputs + k];
          ASSERT_NEAR(y.rows[token][n], sum, 0x1p-22 * static_cast<double>(inputs + 1)) << token << ", " << n;
        }
        ASSERT_EQ(y.rows[token][outputs], before.rows[token][outputs]) << "it wrote past a row";
      }
    }
  }
}

}  // namespace
}  // namespace ballast
