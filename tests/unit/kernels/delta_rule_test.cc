#include "core/kernels/delta_rule.h"

#include <cmath>
#include <span>
#include <vector>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using DeltaRules = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, DeltaRules, testing::ValuesIn(AvailableInstructionSets()));

constexpr int64_t kDeltaTokens = 71;

std::vector<double> AtUnitLength(const float* values, int64_t size) {
  std::vector<double> unit(values, values + size);
  double squares = 1e-6;
  for (const double value : unit) squares += value * value;
  for (double& value : unit) value /= std::sqrt(squares);
  return unit;
}

void ExpectPlainDeltaRule(const DeltaRule& rule, int64_t head) {
  const DeltaHeads& sizes = rule.sizes;
  const int64_t shared = head / (sizes.heads / sizes.key_heads) * sizes.key_size;
  std::vector state(sizes.value_size, std::vector<double>(sizes.key_size));
  for (int64_t token = 0; token < kDeltaTokens; ++token) {
    const std::vector<double> query = AtUnitLength(rule.qkv[token] + shared, sizes.key_size);
    const std::vector<double> key =
        AtUnitLength(rule.qkv[token] + sizes.key_width() + shared, sizes.key_size);
    const double dt = rule.dt[token][head] + rule.dt_bias[head];
    const double decay = std::exp(rule.a[head] * std::log1p(std::exp(dt)));
    const double strength = 1 / (1 + std::exp(-static_cast<double>(rule.strengths[token][head])));
    for (int64_t column = 0; column < sizes.value_size; ++column) {
      const int64_t at = head * sizes.value_size + column;
      double error = rule.qkv[token][2 * sizes.key_width() + at];
      for (int64_t i = 0; i < sizes.key_size; ++i) {
        state[column][i] *= decay;
        error -= state[column][i] * key[i];
      }
      double read = 0;
      for (int64_t i = 0; i < sizes.key_size; ++i) {
        state[column][i] += strength * error * key[i];
        read += state[column][i] * query[i];
      }
      ASSERT_NEAR(rule.out[token][at], read / std::sqrt(sizes.key_size), 5e-6) << token << ", " << at;
    }
  }
}

TEST_P(DeltaRules, ItMatchesAPlainLoopAndGivesTheSameBitsHoweverItIsCut) {
  for (const DeltaHeads& sizes : {DeltaHeads{.heads = 6, .key_heads = 2, .key_size = 13, .value_size = 87},
                                  DeltaHeads{.heads = 3, .key_heads = 3, .key_size = 128, .value_size = 128},
                                  DeltaHeads{.heads = 1, .key_heads = 1, .key_size = 1, .value_size = 3}}) {
    const RandomRows qkv(dice, kDeltaTokens, 2 * sizes.key_width() + sizes.value_width());
    std::fill_n(qkv.rows[5], 2 * sizes.key_width(), 0);  // These have no direction.
    const RandomRows strengths(dice, kDeltaTokens, sizes.heads, 6);
    const RandomRows dt(dice, kDeltaTokens, sizes.heads, 25);
    const RandomRows bias(dice, 1, sizes.heads);
    const std::vector<float> rates = {-0.001F, -0.05F, -16, -0.3F, -1, -0.01F};
    const RandomRows whole(dice, kDeltaTokens, sizes.value_width());
    const RandomRows cut = whole;  // NOLINT(performance-unnecessary-copy-initialization): it is written to.
    std::vector<float> whole_state(sizes.key_size * sizes.value_width());
    std::vector<float> cut_state = whole_state;
    const auto part = [&](int64_t first, int64_t count, const RandomRows& out, std::vector<float>& state) {
      const auto own = [&](const RandomRows& all) { return all.rows.Slice(first, count); };
      return DeltaRule{sizes,    own(qkv),     own(strengths), own(dt),
                       own(out), bias.rows[0], rates.data(),   state.data()};
    };

    const DeltaRule at_once = part(0, kDeltaTokens, whole, whole_state);
    ApplyDeltaRule(at_once);
    for (int64_t head = 0; head < sizes.heads; ++head) ExpectPlainDeltaRule(at_once, head);

    SetComputeThreads(1);
    for (const auto& [first, count] : {std::pair(0, 1), {1, 2}, {3, 33}, {36, 35}})
      ApplyDeltaRule(part(first, count, cut, cut_state));
    EXPECT_EQ(cut.values, whole.values);
    EXPECT_EQ(cut_state, whole_state);
    SetUp();
  }
}

}  // namespace
}  // namespace ballast
