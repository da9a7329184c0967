#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/arithmetic.h"
#include "tests/gpu_kernels/trial.h"

namespace ballast {
namespace {

constexpr int kRows = 3;
constexpr int kWidth = 1043;  // 7 * 149.
constexpr std::array<int64_t, 3> kRowBlocks = {CeilDiv(kWidth, gpu::kBlockColumns), kRows, 1};

void TryNorm(Trial& trial, DType type, int width, bool centred, bool grouped) {
  Table x(trial.dice, type, kRows, kWidth, -1, 3);
  Table weight(trial.dice, type, 1, grouped ? kWidth : width);
  Table bias(trial.dice, type, 1, width);
  const Table before = x;
  trial.Launch(
      {gpu::KernelKind::kNorm}, {kWidth / width, kRows, 1},
      gpu::NormArguments{x.values(), x.values(), weight.values(), centred ? bias.values() : gpu::Values(),
                         width, grouped ? width : 0, 0.1F, centred ? 1 : 0});
  double mean = 0;
  double squares = 0;
  const auto expected = [&](int row, int column) {
    if (column % width == 0) {
      mean = squares = 0;
      for (int i = 0; centred && i < width; ++i) mean += before(row, column + i) / width;
      for (int i = 0; i < width; ++i) squares += std::pow(before(row, column + i) - mean, 2);
    }
    return (before(row, column) - mean) / std::sqrt(squares / width + 0.1) *
               weight(0, column % weight.width()) +
           (centred ? bias(0, column % width) : 0);
  };
  trial.Expect(x, expected, Format("a norm of width {}", width));
}

void TryElementwise(Trial& trial, DType type, ActivationFunction function, gpu::Operand role) {
  Table x(trial.dice, type, kRows, kWidth);
  Table other(trial.dice, type, kRows, kWidth);
  const Table before = x;
  trial.Launch({gpu::KernelKind::kElementwise}, kRowBlocks,
               gpu::ElementwiseArguments{x.values(), other.values(), kWidth, 4, function, role});
  const auto expected = [&](int row, int column) {
    const double y = PlainFunction(function, 4 * before(row, column));
    return std::array{y, y * other(row, column), y + other(row, column), y * other(row, 0),
                      y * PlainSigmoid(other(row, 0))}[static_cast<size_t>(role)];
  };
  trial.Expect(x, expected, Format("function {}", static_cast<int>(function)));
}

void TrySelection(Trial& trial, DType type) {
  Table from(trial.dice, type, 5, kWidth);
  Table to(trial.dice, type, kRows, kWidth);
  const std::array<int32_t, kRows> rows = {4, 0, 4};
  trial.Launch({gpu::KernelKind::kSelection}, kRowBlocks,
               gpu::SelectionArguments{from.values(), to.values(), rows.data(), {}, kWidth});
  trial.Expect(to, [&](int row, int column) { return from(rows[row], column); }, "rows");

  trial.Launch({gpu::KernelKind::kSelection}, kRowBlocks,
               gpu::SelectionArguments{from.values(), to.values(), nullptr, {2, 4, 1}, kWidth, 7});
  std::vector<int> columns(kWidth);
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::stable_sort(columns, {},
                           [](int column) { return std::array{0, 0, 1, 1, 1, 1, 2}[column % 7]; });
  trial.Expect(to, [&](int row, int column) { return from(row, columns[column]); }, "parts");
}

void TryExpertGate(Trial& trial, DType type, bool clamps, bool interleaved) {
  Table both(trial.dice, type, kRows, 2 * kWidth, -3, 3);
  Table to(trial.dice, type, kRows, kWidth);
  trial.Launch({gpu::KernelKind::kExpertGate}, kRowBlocks,
               gpu::ExpertGateArguments{both.values(), to.values(), kWidth, 2, clamps, interleaved,
                                        ActivationFunction::kGelu});
  const auto expected = [&](int row, int column) {
    const double gate = both(row, interleaved ? 2 * column : column);
    const double factor = both(row, interleaved ? 2 * column + 1 : kWidth + column);
    if (!clamps) return PlainFunction(ActivationFunction::kGelu, gate) * factor;
    return PlainFunction(ActivationFunction::kQuickGelu, std::min(gate, 2.0)) *
           (std::clamp(factor, -2.0, 2.0) + 1);
  };
  trial.Expect(to, expected, "a gate");
}

void TryExpertSum(Trial& trial, DType type) {
  Table results(trial.dice, type, 2 * kRows, kWidth);
  Table sum(trial.dice, type, kRows, kWidth);
  const std::array<int32_t, 6> rows = {5, 0, 2, 1, 4, 3};
  const std::array<float, 6> weights = {0.5, 0.25, 1, -1, 0.125, 2};
  std::array<int32_t, 6> faults{};
  const gpu::ExpertSumArguments arguments{
      results.values(), sum.values(), rows.data(), weights.data(), faults.data(), 2, kWidth};
  trial.Launch({gpu::KernelKind::kExpertSum}, kRowBlocks, arguments);
  const auto term = [&](int pick, int column) { return results(rows[pick], column) * weights[pick]; };
  trial.Expect(
      sum, [&](int row, int column) { return term(2 * row, column) + term(2 * row + 1, column); }, "a sum");

  results.Set(0, kWidth - 1, HUGE_VALF);
  results.Set(4, 0, NAN);
  trial.Launch({gpu::KernelKind::kExpertSum}, kRowBlocks, arguments);
  trial.Expect(faults == std::array{0, 1, 0, 0, 1, 0}, "the picks that are not finite");
}

// The logits are those of the second row. Some tokens are named twice, and one of them is the highest.
void TryShortlist(Trial& trial, Table logits, int highest) {
  const int vocabulary = logits.width();
  std::vector<int32_t> named(vocabulary / 16);
  std::ranges::generate(named, [&] { return static_cast<int32_t>(trial.dice.Roll(0, vocabulary / 16)); });
  logits.Set(1, named[0], 100);
  std::vector<int32_t> expected(vocabulary);
  std::iota(expected.begin(), expected.end(), 0);
  std::erase_if(expected, [&](int32_t id) { return std::ranges::count(named, id) > 0; });
  std::ranges::stable_sort(expected, std::greater(),
                           [&](int32_t id) { return std::isnan(logits(1, id)) ? 1e9 : logits(1, id); });
  expected.resize(highest);
  expected.insert(expected.begin(), named.begin(), named.end());

  const Table before = logits;
  std::vector<gpu::Candidate> found(2 + expected.size());
  const gpu::ShortlistRow row{1, 0, static_cast<int32_t>(named.size()), highest, 2};
  trial.Launch({gpu::KernelKind::kShortlist}, {1, 1, 1},
               gpu::ShortlistArguments{logits.values(), &row, named.data(), found.data(), vocabulary});
  const auto is_right = [&](const gpu::Candidate& candidate, int32_t id) {
    return candidate.id == id &&
           (std::isnan(before(1, id)) ? std::isnan(candidate.logit) : candidate.logit == before(1, id));
  };
  trial.Expect(std::ranges::equal(std::span(found).subspan(2), expected, is_right),
               Format("the highest {} of {}", highest, vocabulary));
}

void TryShortlists(Trial& trial, DType type) {
  for (const int highest : {1, 40, 256}) {
    for (const int vocabulary : {301, 20011})
      TryShortlist(trial, Table(trial.dice, type, 2, vocabulary), highest);
  }
  Table logits(trial.dice, type, 2, 20011);
  logits.Set(1, 9000, -NAN);
  TryShortlist(trial, logits, 3);
  // All the high ones are a few threads', so the first bound is far too low. Zeros of both signs are equal.
  for (int id = 0; id < logits.width(); ++id)
    logits.Set(1, id, id % 4096 < 1600 ? (id % 3 == 0 ? 0.0F : -0.0F) : -1);
  TryShortlist(trial, logits, 256);
}

Scenario InEachType(std::string name, const std::function<void(Trial&, DType)>& run) {
  return {std::move(name), [run](Trial& trial) {
            for (const DType type : kAllTypes) run(trial, type);
          }};
}

}  // namespace

std::vector<Scenario> RowScenarios() {
  const auto norms = [](Trial& trial, DType type) {
    TryNorm(trial, type, kWidth, /*centred=*/true, /*grouped=*/false);
    TryNorm(trial, type, 149, /*centred=*/false, /*grouped=*/false);
    TryNorm(trial, type, 149, /*centred=*/false, /*grouped=*/true);
  };
  const auto elementwise = [](Trial& trial, DType type) {
    for (int i = 0; i < 8; ++i)
      TryElementwise(trial, type, static_cast<ActivationFunction>(i), static_cast<gpu::Operand>(i % 5));
  };
  const auto gates = [](Trial& trial, DType type) {
    TryExpertGate(trial, type, /*clamps=*/false, /*interleaved=*/false);
    TryExpertGate(trial, type, /*clamps=*/true, /*interleaved=*/false);
    TryExpertGate(trial, type, /*clamps=*/true, /*interleaved=*/true);
  };
  return {InEachType("norms", norms),
          InEachType("elementwise", elementwise),
          InEachType("selection", TrySelection),
          InEachType("expert_gates", gates),
          InEachType("expert_sums", TryExpertSum),
          InEachType("shortlists", TryShortlists)};
}

}  // namespace ballast
