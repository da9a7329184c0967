#include <algorithm>
#include <cmath>

#include "core/base/arithmetic.h"
#include "core/kernels/scan_spec.h"
#include "tests/gpu_kernels/trial.h"

namespace ballast {
namespace {

constexpr int kTokens = 9;
// Advances a state by a row, and returns that row's results.
using PlainStep = std::function<std::vector<double>(int row, std::vector<double>& state)>;

// Two sequences, of one token and of the rest. The second leaves a snapshot after row 5.
class TwoStates {
 public:
  TwoStates(Dice& dice, int floats) : states_(dice, DType::kF32, 3, floats), before_(states_) {
    // The offsets lead from before each row to its start.
    sequences_ = {{{states_.values(0).data - 8, 0, 1}, {states_.values(1).data - 8, 1, 2}}};
    legs_ = {{{nullptr, 0, 1}, {states_.values(2).data - 4, 1, 5}, {nullptr, 6, 3}}};
  }

  gpu::RecurrentTable table() const { return {sequences_.data(), legs_.data(), 8, 4}; }

  void Expect(Trial& trial, const Table& results, const PlainStep& step) const {
    std::array<std::vector<double>, 3> states;
    for (int i = 0; i < 2 * before_.width(); ++i) states[i % 2].push_back(before_(i % 2, i / 2));
    std::vector<std::vector<double>> rows;
    for (int row = 0; row < kTokens; ++row) {
      rows.push_back(step(row, states[row == 0 ? 0 : 1]));
      if (row == 5) states[2] = states[1];
    }
    trial.Expect(results, [&](int row, int column) { return rows[row][column]; }, "the results");
    trial.Expect(states_, [&](int which, int at) { return states[which][at]; }, "the states");
  }

 private:
  Table states_;
  const Table before_;
  std::array<gpu::RecurrentSequence, 2> sequences_;
  std::array<gpu::Leg, 3> legs_;
};

void TryConvolution(Trial& trial, DType type, int width, bool silu) {
  constexpr int kChannels = 133;
  Table x(trial.dice, type, kTokens, kChannels);
  Table taps(trial.dice, type, 1, width * kChannels);
  Table bias(trial.dice, type, 1, kChannels);
  const Table inputs = x;
  const TwoStates states(trial.dice, (width - 1) * kChannels);
  trial.Launch({gpu::KernelKind::kConvolution}, {CeilDiv(kChannels, gpu::kConvolvedChannels), 1, 2},
               gpu::ConvolutionArguments{x.values(), taps.values(), silu ? bias.values() : gpu::Values(),
                                         states.table(), kChannels, width, silu ? 1 : 0});
  states.Expect(trial, x, [&](int row, std::vector<double>& past) {
    std::vector<double> sums(kChannels);
    for (int channel = 0; channel < kChannels; ++channel) past.push_back(inputs(row, channel));
    for (int i = 0; i < taps.width(); ++i) sums[i % kChannels] += past[i] * taps(0, i);
    for (int i = 0; silu && i < kChannels; ++i)
      sums[i] = PlainFunction(ActivationFunction::kSilu, sums[i] + bias(0, i));
    past.erase(past.begin(), past.begin() + kChannels);
    return sums;
  });
}

void TryScan(Trial& trial, DType type, int size, int heads, int groups) {
  constexpr int kChannels = 30;
  const int steps = heads > 0 ? heads : kChannels;
  Table x(trial.dice, type, kTokens, kChannels);
  Table y = x;
  Table dt(trial.dice, type, kTokens, steps, -3, 3);
  Table b(trial.dice, type, kTokens, groups * size);
  Table c(trial.dice, type, kTokens, groups * size);
  Table bias(trial.dice, type, 1, steps);
  Table a(trial.dice, type, 1, heads > 0 ? heads : size * kChannels, -1, 0);
  Table d(trial.dice, type, 1, steps);
  const TwoStates states(trial.dice, kChannels * size);
  trial.Launch(
      {gpu::KernelKind::kScan}, {CeilDiv(kChannels, gpu::kStateColumns), 1, 2},
      gpu::ScanArguments{x.values(), dt.values(), b.values(), c.values(), y.values(), bias.values(),
                         a.values(), d.values(), states.table(), kChannels, size, heads, groups, 0.125F, 2});
  states.Expect(trial, y, [&](int row, std::vector<double>& state) {
    std::vector<double> sums;
    for (int channel = 0; channel < kChannels; ++channel) {
      const int head = channel * steps / kChannels;
      const int first = channel * groups / kChannels * size;
      const double step = std::clamp(std::log1p(std::exp(dt(row, head) + bias(0, head))), 0.125, 2.0);
      double& sum = sums.emplace_back(x(row, channel) * d(0, head));
      for (int i = 0; i < size; ++i) {
        double& own = state[channel * size + i];
        own = own * std::exp(step * a(0, heads > 0 ? head : i * kChannels + channel)) +
              step * x(row, channel) * b(row, first + i);
        sum += own * c(row, first + i);
      }
    }
    return sums;
  });
}

void TryDeltaRule(Trial& trial, DType type, int key_size, int value_size) {
  constexpr int kHeads = 4;
  const int key_width = 2 * key_size;
  Table qkv(trial.dice, type, kTokens, 2 * key_width + kHeads * value_size);
  Table strengths(trial.dice, type, kTokens, kHeads);
  Table dt(trial.dice, type, kTokens, kHeads);
  Table y(trial.dice, type, kTokens, kHeads * value_size);
  Table bias(trial.dice, type, 1, kHeads);
  Table a(trial.dice, type, 1, kHeads, -1, 0);
  const TwoStates states(trial.dice, kHeads * key_size * value_size);
  trial.Launch(
      {gpu::KernelKind::kDeltaRule}, {CeilDiv(value_size, gpu::kStateColumns), kHeads, 2},
      gpu::DeltaRuleArguments{qkv.values(), strengths.values(), dt.values(), y.values(), bias.values(),
                              a.values(), states.table(), kHeads, 2, key_size, value_size});
  const auto direction = [&](int row, int first) {
    std::vector<double> unit;
    double squares = kDeltaEpsilon;
    for (int i = 0; i < key_size; ++i) squares += std::pow(unit.emplace_back(qkv(row, first + i)), 2);
    for (double& value : unit) value /= std::sqrt(squares);
    return unit;
  };
  states.Expect(trial, y, [&](int row, std::vector<double>& state) {
    std::vector<double> reads(y.width());
    for (int output = 0; output < y.width(); ++output) {
      const int head = output / value_size;
      const std::vector<double> query = direction(row, head / 2 * key_size);
      const std::vector<double> key = direction(row, key_width + head / 2 * key_size);
      const auto own = [&](int i) -> double& {
        return state[(head * key_size + i) * value_size + output % value_size];
      };
      double change = qkv(row, 2 * key_width + output);
      for (int i = 0; i < key_size; ++i) {
        own(i) *= std::pow(1 + std::exp(dt(row, head) + bias(0, head)), a(0, head));
        change -= own(i) * key[i];
      }
      for (int i = 0; i < key_size; ++i) {
        own(i) += key[i] * change * PlainSigmoid(strengths(row, head));
        reads[output] += own(i) * query[i] / std::sqrt(key_size);
      }
    }
    return reads;
  });
}

}  // namespace

std::vector<Scenario> RecurrenceScenarios() {
  const auto convolutions = [](Trial& trial) {
    TryConvolution(trial, DType::kF32, kWidestConvolution, /*silu=*/true);
    TryConvolution(trial, DType::kF16, 2, /*silu=*/false);
    TryConvolution(trial, DType::kBF16, 4, /*silu=*/true);
  };
  const auto scans = [](Trial& trial) {
    TryScan(trial, DType::kF32, 13, 0, 1);
    TryScan(trial, DType::kF32, gpu::kLongestStateColumn, 6, 3);
    TryScan(trial, DType::kBF16, 5, 10, 1);
  };
  const auto delta_rules = [](Trial& trial) {
    TryDeltaRule(trial, DType::kF32, 21, 19);
    TryDeltaRule(trial, DType::kF16, gpu::kLongestStateColumn, 5);
    TryDeltaRule(trial, DType::kBF16, 6, 32);
  };
  return {{"convolutions", convolutions}, {"scans", scans}, {"delta_rules", delta_rules}};
}

}  // namespace ballast
