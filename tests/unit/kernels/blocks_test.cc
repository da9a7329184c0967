#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/kernels/matmul_blocks.h"
#include "core/kernels/matmul_decoded.h"
#include "tests/support/random_blocks.h"
#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using BlockMatmul = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, BlockMatmul, testing::ValuesIn(AvailableInstructionSets()));

// tests/parity/test_block_values.py checks DecodeBlocks(), which gives these their `values`.
struct BlockLines : GuardedBytes {
  BlockLines(const BlockTypeShape& shape, int64_t lines, int64_t width)
      : GuardedBytes(lines * width / shape.width * shape.bytes, lines % 2 == 1), values(lines * width) {
    // Finding modest blocks is slow, so a prime number of them repeat.
    const int64_t bytes = lines * width / shape.width * shape.bytes;
    const int64_t distinct = std::min(bytes, 61 * shape.bytes);
    FillWithBlocks(shape.type, {data, static_cast<size_t>(distinct)});
    for (int64_t at = distinct; at < bytes; ++at) data[at] = data[at - distinct];
    DecodeBlocks(shape.type, data, lines * width, values.data());
  }

  std::vector<float> values;
};

// Inputs that 8 bits hold exactly, with another scale for every 32.
RandomRows ExactInputs(Dice& dice, int64_t tokens, int64_t width) {
  const RandomRows x(dice, tokens, width);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t first = 0; first < width; first += 32) {
      const float step = 0x1p-10F * static_cast<float>(dice.Roll(1, 8));
      float* part = x.rows[token] + first;
      std::generate_n(part, 32, [&] { return step * static_cast<float>(dice.Roll(-127, 127)); });
      part[dice.Roll(0, 31)] = step * (dice.Roll(0, 1) == 0 ? 127.0F : -127.0F);
    }
  }
  return x;
}

void MultiplyLines(BlockType type, const std::byte* lines, const Rows& x, const Rows& y, bool overwrite,
                   bool streams) {
  const AnonymousBuffer storage(BlockInput::Bytes(x));
  MultiplyBlocks({x, type, storage.data()}, lines, y, overwrite, streams);
}

// `weight(output, input)` gives the matrix, and `before` what y was.
template <typename Weight>
void ExpectPlainLoop(const Rows& x, const Rows& y, const Rows& before, bool overwrite, const Weight& weight) {
  for (int64_t token = 0; token < x.count; ++token) {
    for (int64_t n = 0; n < y.width; ++n) {
      double sum = overwrite ? 0 : before[token][n];
      double magnitude = 1;
      for (int64_t k = 0; k < x.width; ++k) {
        sum += double{x[token][k]} * weight(n, k);
        magnitude += std::abs(x[token][k] * weight(n, k));
      }
      ASSERT_NEAR(y[token][n], sum, 0x1p-19 * magnitude) << token << ", " << n;
    }
    ASSERT_EQ(y[token][y.width], before[token][y.width]) << "it wrote past a row";
  }
}

TEST(BlockTypes, TheCommonOnesHaveIntegerKernels) {
  using enum BlockType;
  for (const BlockType type : {kQ4K, kQ5K, kQ6K, kQ80, kQ40, kQ50, kMxfp4})
    EXPECT_TRUE(HasIntegerKernel(type));
  EXPECT_FALSE(HasIntegerKernel(kQ2K));
}

TEST_P(BlockMatmul, BlocksDecodeOverThemselves) {
  for (const BlockTypeShape& shape : kBlockShapes) {
    const BlockLines line(shape, 1, 3 * shape.width);
    std::vector<float> values(line.values.size());
    std::byte* blocks = reinterpret_cast<std::byte*>(values.data() + values.size()) - 3 * shape.bytes;
    std::memcpy(blocks, line.data, 3 * shape.bytes);
    DecodeBlocks(shape.type, blocks, std::ssize(values), values.data());
    EXPECT_EQ(values, line.values) << shape.name;
  }
}

TEST_P(BlockMatmul, IntegerKernelsMatchAPlainLoop) {
  constexpr auto kBlockSizes = std::to_array<std::array<int64_t, 3>>(
      {{1, 32, 1}, {1, 800, 131}, {2, 256, 7}, {5, 96, 50}, {16, 224, 3}, {17, 1312, 33}, {19, 256, 150}});
  for (const BlockTypeShape& shape : kBlockShapes) {
    if (!HasIntegerKernel(shape.type)) continue;
    for (const auto& [tokens, least_inputs, outputs] : kBlockSizes) {
      const int64_t inputs = RoundUp(least_inputs, shape.width);
      const BlockLines lines(shape, outputs, inputs);
      const RandomRows x = ExactInputs(dice, tokens, inputs);
      const RandomRows before(dice, tokens, outputs);
      for (const bool streams : {true, tokens < kLeastTokensToPack}) {
        const bool overwrite = dice.Roll(0, 1) == 1;
        SCOPED_TRACE(Format("{}, {} x {} x {}, streams {}", shape.name, tokens, inputs, outputs, streams));
        // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its rows.
        const RandomRows y = before;
        MultiplyLines(shape.type, lines.data, x.rows, y.rows, overwrite, streams);
        ExpectPlainLoop(x.rows, y.rows, before.rows, overwrite,
                        [&](int64_t n, int64_t k) { return lines.values[n * inputs + k]; });
      }
    }
  }
}

// Without VNNI, sums pass through 16 bits.
TEST_P(BlockMatmul, TheLargestCodesAndInputsDoNotOverflow) {
  for (const BlockTypeShape& shape : kBlockShapes) {
    if (!HasIntegerKernel(shape.type)) continue;
    for (const uint8_t code : {0xFF, 0x80, 0x7F, 0x77}) {
      std::vector<std::byte> line(256 / shape.width * shape.bytes, std::byte{code});
      for (size_t at = shape.type == BlockType::kQ6K ? 208 : 0; at < line.size(); at += shape.bytes) {
        const bool two_scales = shape.type == BlockType::kQ4K || shape.type == BlockType::kQ5K;
        const bool exponent = shape.type == BlockType::kMxfp4;
        std::fill_n(&line[at], two_scales ? 4 : 2, std::byte(exponent ? 0x77 : 0x1C));
      }
      std::vector<float> values(256);
      DecodeBlocks(shape.type, line.data(), 256, values.data());
      RandomRows x(dice, 16, 256);
      std::ranges::fill(x.values, code % 2 == 0 ? -1 : 1);
      for (const bool streams : {true, false}) {
        SCOPED_TRACE(Format("{}, {}, streams {}", shape.name, code, streams));
        const RandomRows y(dice, 16, 1);
        MultiplyLines(shape.type, line.data(), x.rows, y.rows, true, streams);
        ExpectPlainLoop(x.rows, y.rows, y.rows, true,
                        [&](int64_t /*output*/, int64_t k) { return values[k]; });
      }
    }
  }
}

TEST_P(BlockMatmul, BitsDoNotDependOnTheOtherTokensOrTheThreads) {
  for (const BlockTypeShape& shape : kBlockShapes) {
    if (!HasIntegerKernel(shape.type)) continue;
    const BlockLines lines(shape, 70, 1280);
    const RandomRows x(dice, 37, 1280);
    for (const bool streams : {true, false}) {
      const RandomRows all(dice, 37, 70);
      MultiplyLines(shape.type, lines.data, x.rows, all.rows, true, streams);
      const int threads = ComputeThreads();
      SetComputeThreads(1);
      const RandomRows few(dice, streams ? 1 : kLeastTokensToPack, 70);
      MultiplyLines(shape.type, lines.data, x.rows.Slice(19, few.rows.count), few.rows, true, streams);
      SetComputeThreads(threads);
      for (int64_t token = 0; token < few.rows.count; ++token)
        EXPECT_TRUE(std::equal(few.rows[token], few.rows[token] + 70, all.rows[19 + token])) << shape.name;
    }
  }
}

TEST_P(BlockMatmul, AnInputThatIsNotANumberReachesTheOutputs) {
  const BlockLines lines(ShapeOf(BlockType::kQ4K), 2, 256);
  const RandomRows x(dice, 16, 256);
  x.rows[3][100] = NAN;
  for (const bool streams : {true, false}) {
    const RandomRows y(dice, 16, 2);
    MultiplyLines(BlockType::kQ4K, lines.data, x.rows, y.rows, true, streams);
    EXPECT_TRUE(std::isnan(y.rows[3][1]));
    EXPECT_TRUE(std::isfinite(y.rows[4][1]));
  }
}

TEST_P(BlockMatmul, TheGeneralProductMatchesAPlainLoop) {
  constexpr auto kPanelSizes = std::to_array<std::array<int64_t, 3>>(
      {{1, 1, 1}, {1, 577, 531}, {3, 31, 300}, {17, 290, 55}, {35, 50, 270}});
  for (const auto& [tokens, inputs, outputs] : kPanelSizes) {
    for (int variant = 0; variant < 4; ++variant) {
      const bool input_major = variant / 2 == 1;
      const bool overwrite = variant % 2 == 1;
      SCOPED_TRACE(Format("{} x {} x {}, variant {}", tokens, inputs, outputs, variant));
      const RandomRows weights(dice, input_major ? inputs : outputs, input_major ? outputs : inputs);
      const auto decode = [&](const Panel& panel) {
        for (int64_t line = 0; line < panel.lines; ++line) {
          std::copy_n(weights.rows[panel.first_line + line] + panel.first_column, panel.columns,
                      panel.values + line * panel.columns);
        }
      };
      // The product is of all but the first 5 inputs, as a slice of an input-major matrix is.
      const RandomRows wider(dice, tokens, 5 + inputs);
      const Rows x = wider.rows.Columns(5, inputs);
      const AnonymousBuffer storage(PackedInput::Floats(wider.rows) * 4);
      const PackedInput packed(wider.rows, reinterpret_cast<float*>(storage.data()));
      const RandomRows before(dice, tokens, outputs);
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it is written through its rows.
      const RandomRows y = before;
      MultiplyDecoded({.x = x, .y = y.rows, .input_major = input_major, .overwrite = overwrite}, decode,
                      tokens < kLeastTokensToPack ? nullptr : &packed, 5);
      ExpectPlainLoop(x, y.rows, before.rows, overwrite, [&](int64_t n, int64_t k) {
        return input_major ? weights.rows[k][n] : weights.rows[n][k];
      });
    }
  }
}

}  // namespace
}  // namespace ballast
