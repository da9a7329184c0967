#include "core/kernels/scan.h"

#include <cmath>

#include "tests/unit/kernels/kernel_fixture.h"

namespace ballast {
namespace {

using Scanning = KernelTest;
INSTANTIATE_TEST_SUITE_P(Each, Scanning, testing::ValuesIn(AvailableInstructionSets()));

constexpr int64_t kTokens = 23;
constexpr std::array<std::pair<int64_t, int64_t>, 3> kCalls = {{{0, 1}, {1, 2}, {3, 20}}};

TEST_P(Scanning, TheConvolutionMatchesAPlainLoopAcrossCalls) {
  constexpr int64_t kChannels = 301;
  for (const int64_t width : {1, 2, 3, 4, 8}) {
    const bool silu = width == 2 || width == 4;
    const RandomRows x(dice, kTokens, kChannels);
    const RandomRows learned(dice, 2, width * kChannels);
    const float* bias = width == 2 ? nullptr : learned.rows[1];
    const RandomRows out(dice, kTokens, kChannels);
    std::copy_n(x.rows.data, x.values.size(), out.rows.data);
    std::vector<float> past((width - 1) * kChannels);
    for (const auto& [first, count] : kCalls)
      Convolve(out.rows.Slice(first, count), {width, learned.rows[0], bias, silu}, past.data());
    for (int64_t i = 0; i < kTokens * kChannels; ++i) {
      const auto [token, channel] = std::div(i, kChannels);
      double sum = bias == nullptr ? 0 : bias[channel];
      for (int64_t back = 0; back < width && back <= token; ++back)
        sum += x.rows[token - back][channel] * learned.rows[0][(width - 1 - back) * kChannels + channel];
      ASSERT_NEAR(out.rows[token][channel], silu ? sum / (1 + std::exp(-sum)) : sum, 2e-6);
    }
  }
}

void ExpectPlainScan(const SelectiveScan& s, int64_t channel) {
  const ScanSpec& spec = s.spec;
  const int64_t unit = spec.heads > 0 ? channel / spec.head_size : channel;
  const int64_t group = spec.heads > 0 ? unit / (spec.heads / spec.groups) * spec.state_size : 0;
  std::vector<double> state(spec.state_size);
  for (int64_t token = 0; token < kTokens; ++token) {
    const double raw = s.dt[token][unit] + (spec.heads > 0 ? s.dt_bias[unit] : 0);
    const double step = std::clamp<double>(std::log1p(std::exp(raw)), spec.least_dt, spec.most_dt);
    double sum = s.d[unit] * s.x[token][channel];
    double magnitude = 1;
    for (int64_t n = 0; n < spec.state_size; ++n) {
      state[n] = std::exp(step * s.a[spec.heads > 0 ? unit : n * spec.channels + channel]) * state[n] +
                 step * s.x[token][channel] * s.b[token][group + n];
      sum += state[n] * s.c[token][group + n];
      magnitude += std::abs(state[n]);
    }
    ASSERT_NEAR(s.out[token][channel], sum, 2e-5 * magnitude) << token << ", " << channel;
  }
}

TEST_P(Scanning, TheScanMatchesAPlainLoopAcrossCalls) {
  for (const ScanSpec& spec :
       {ScanSpec{.channels = 149, .state_size = 7}, ScanSpec{.channels = 64, .state_size = 16},
        ScanSpec{.channels = 126,
                 .state_size = 13,
                 .heads = 6,
                 .head_size = 21,
                 .groups = 2,
                 .least_dt = 0.1F,
                 .most_dt = 3}}) {
    const RandomRows x(dice, kTokens, spec.channels);
    const RandomRows step(dice, kTokens, spec.channels, 25);
    const RandomRows write(dice, kTokens, spec.groups * spec.state_size);
    const RandomRows read(dice, kTokens, spec.groups * spec.state_size);
    const RandomRows out(dice, kTokens, spec.channels);
    const RandomRows learned(dice, 2, spec.channels);
    RandomRows decay(dice, 1, spec.channels * spec.state_size);
    for (float& rate : decay.values) rate = -std::exp(3 * rate);
    std::vector<float> state(spec.channels * spec.state_size);
    const auto part = [&](int64_t first, int64_t count) {
      const auto own = [&](const RandomRows& all) { return all.rows.Slice(first, count); };
      return SelectiveScan{spec,     own(x),          own(step),     own(write),      own(read),
                           own(out), learned.rows[0], decay.rows[0], learned.rows[1], state.data()};
    };
    for (const auto& [first, count] : kCalls) Scan(part(first, count));
    for (int64_t channel = 0; channel < spec.channels; ++channel) ExpectPlainScan(part(0, kTokens), channel);
  }
}

}  // namespace
}  // namespace ballast
