#include "core/cpu/cpu_experts.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "core/base/error.h"
#include "core/cpu/cpu_product.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/mixing.h"
#include "core/kernels/parallel.h"
#include "core/nn/routing.h"
#include "core/nn/step_size.h"

namespace ballast {
namespace {

// A layer's experts are taken in waves: as many, in their order, as there are rows for all their picks.
// Within a wave they run in any order, the resident ones first, and then its results are added in the
// experts' order.
int64_t WaveRows(const ExpertsSpec& spec, int64_t tokens) {
  // That gives each wave a few experts, so that threads can share them evenly.
  constexpr int64_t kPicksPerRow = 4;
  const int64_t chosen = spec.router.chosen;
  return std::min(tokens * chosen, std::max(tokens * CeilDiv(chosen, kPicksPerRow), kStepTokens));
}

// What a product needs for each token, in any encoding. Packing rounds 16 or more tokens up to at most twice
// as many.
int64_t ScratchFloats(int64_t inputs) {
  return std::max(2 * RoundUp(inputs, kInputsInBlock),
                  RoundUp(BlockInput::Bytes({nullptr, 1, inputs}) / 4, 16));
}

// The floats in each row of a wave's three buffers. Each keeps rows on a cache line's boundary.
struct WaveWidths {
  explicit WaveWidths(const ExpertsSpec& spec)
      : outer(RoundUp(spec.up.inputs, 16)),
        inner(RoundUp(spec.up.outputs, 16)),
        scratch(ScratchFloats(std::max(spec.up.inputs, spec.down.inputs))) {}
  int64_t sum() const { return outer + inner + scratch; }

  int64_t outer;  // An expert's input, and then its output.
  int64_t inner;
  int64_t scratch;
};

// Consecutive rows of a wave that go through one expert, with one kernel.
struct ExpertRows {
  size_t index = 0;  // Among the routed experts.
  int64_t first = 0;
  int64_t count = 0;
  bool streams = false;
};

class CpuMixer {
 public:
  CpuMixer(WeightStore& weights, const ExpertsSpec& spec, const Rows& x, const Rows& scores,
           const std::function<bool()>& abandoned, Bf16Products bf16)
      : weights_(weights),
        spec_(spec),
        x_(x),
        abandoned_(abandoned),
        bf16_(bf16),
        capacity_(WaveRows(spec, x.count)),
        widths_(spec),
        buffers_(1, capacity_ * widths_.sum()),
        outer_{buffers_.rows().data, capacity_, spec.up.inputs, widths_.outer},
        inner_{outer_[capacity_], capacity_, spec.up.outputs, widths_.inner},
        routing_(scores, spec, weights),
        routed_(routing_.Bring(weights)) {}

  void AddTo(const Rows& sum) {
    for (size_t index = 0; index < routing_.experts.size(); ++index) {
      if (std::ssize(picks_) + std::ssize(routing_.PicksOf(index)) > capacity_) RunWave(sum);
      Admit(index);
    }
    RunWave(sum);
  }

 private:
  // But for tiles, an encoding has two kernels, which round differently. So the choice between them goes by
  // an expert's tokens within each kStepTokens of the step, which a longer step does not change.
  void Admit(size_t index) {
    const std::span picks = routing_.PicksOf(index);
    const bool one_kernel = weights_.MatrixOf(spec_.up.weight).encoding->tiles() != nullptr &&
                            weights_.MatrixOf(spec_.down.weight).encoding->tiles() != nullptr;
    const auto piece_of = [&](int32_t pick) { return pick / routing_.per_token / kStepTokens; };
    for (const bool streams : {false, true}) {
      const int64_t first = std::ssize(picks_);
      for (auto begin = picks.begin(); begin != picks.end();) {
        const auto end = std::ranges::upper_bound(begin, picks.end(), piece_of(*begin), {}, piece_of);
        if (streams == (one_kernel || end - begin < kLeastTokensToPack))
          picks_.insert(picks_.end(), begin, end);
        begin = end;
      }
      if (std::ssize(picks_) > first) wave_.push_back({index, first, std::ssize(picks_) - first, streams});
    }
  }

  void RunWave(const Rows& sum) {
    StopIfAbandoned(abandoned_);
    if (spec_.up.bias != kNoWeight)
      std::ranges::for_each(wave_, [this](const ExpertRows& rows) { StartFromBias(rows); });
    const bool side_by_side = RunResidentSideBySide();
    for (const bool resident : {true, false}) {
      if (resident && side_by_side) continue;
      for (auto begin = wave_.begin(); begin != wave_.end();) {
        const auto end = std::ranges::upper_bound(begin, wave_.end(), begin->index, {}, &ExpertRows::index);
        if (routed_->resident(begin->index) == resident) RunExpert({begin, end}, abandoned_);
        begin = end;
      }
    }
    if (spec_.down.bias != kNoWeight)
      std::ranges::for_each(wave_, [this](const ExpertRows& rows) { EndWithBias(rows); });
    AddResults(sum);
    wave_.clear();
    picks_.clear();
  }

  // Gives each thread experts of its own, which spares small ones a fork and a join for each product. False,
  // with nothing done, if they are large or too few.
  bool RunResidentSideBySide() {
    constexpr int64_t kLargestWeights = 16 << 20;
    constexpr int64_t kRowsInTask = 48;
    if (spec_.up.inputs * spec_.up.outputs > kLargestWeights) return false;
    std::vector<ExpertRows> tasks;
    for (ExpertRows rows : wave_) {
      if (!routed_->resident(rows.index)) continue;
      // What is left is still enough to pack.
      for (; rows.count >= 2 * kRowsInTask; rows.first += kRowsInTask, rows.count -= kRowsInTask)
        tasks.push_back({rows.index, rows.first, kRowsInTask, rows.streams});
      tasks.push_back(rows);
    }
    if (std::ssize(tasks) < 2 * ComputeThreads()) return false;
    std::ranges::stable_sort(tasks, std::greater(), &ExpertRows::count);
    ParallelFor(std::ssize(tasks), [&](int64_t task) { RunExpert({&tasks[task], 1}, {}); });
    return true;
  }

  // `parts` are one or two, of one expert, whose slices are visited once.
  void RunExpert(std::span<const ExpertRows> parts, const std::function<bool()>& abandoned) {
    for (const ExpertRows& rows : parts) {
      for (int64_t row = rows.first; row < rows.first + rows.count; ++row)
        std::copy_n(x_[picks_[row] / routing_.per_token], x_.width, outer_[row]);
    }
    const int64_t width = spec_.down.inputs;
    Multiply(parts, ExpertMatrix::kUp, outer_, inner_, abandoned);
    for (const ExpertRows& rows : parts) {
      const Rows both = inner_.Slice(rows.first, rows.count);
      const Rows factor = both.Columns(width, width);
      if (spec_.clamp) {
        ActivateClamped(both, *spec_.clamp, spec_.interleaved);
      } else {
        Activate(both.Columns(0, width), spec_.activation, &factor);
      }
    }
    Multiply(parts, ExpertMatrix::kDown, inner_.Columns(0, width), outer_, abandoned);
  }

  void Multiply(std::span<const ExpertRows> parts, ExpertMatrix matrix, const Rows& x, const Rows& y,
                const std::function<bool()>& abandoned) {
    const LinearSpec& linear = matrix == ExpertMatrix::kUp ? spec_.up : spec_.down;
    const ProductOrders orders = weights_.OrdersOf(linear);
    const bool overwrite = matrix == ExpertMatrix::kDown || linear.bias == kNoWeight;
    std::array<std::optional<CpuProduct>, 2> products;
    for (size_t i = 0; const ExpertRows& rows : parts) {
      RestoreRows(orders.inputs.Inverse(), x.Slice(rows.first, rows.count));
      if (!overwrite) RestoreRows(orders.outputs.Inverse(), y.Slice(rows.first, rows.count));
      products[i++].emplace(
          x.Slice(rows.first, rows.count), y.Slice(rows.first, rows.count),
          *weights_.MatrixOf(linear.weight).encoding,
          CpuProduct::Options{.input_major = weights_.InputMajor(linear),
                              .overwrite = overwrite,
                              .bf16 = bf16_,
                              .scratch = inner_[capacity_] + rows.first * widths_.scratch,
                              .streams = rows.streams,
                              .parts = weights_.InputMajor(linear)
                                           ? linear.outputs / weights_.MatrixOf(linear.weight).width
                                           : 1});
    }
    routed_->ForEachSlice(parts[0].index, matrix, [&](const WeightSlice& slice) {
      StopIfAbandoned(abandoned);
      for (std::optional<CpuProduct>& product : products) {
        if (product) product->AddSlice(slice.first_row, slice.rows, slice.data, slice.planes);
      }
    });
    for (const ExpertRows& rows : parts) RestoreRows(orders.outputs, y.Slice(rows.first, rows.count));
  }

  // Reading a bias may throw, so it is done outside the threads' tasks.
  void StartFromBias(const ExpertRows& rows) {
    const int32_t expert = routing_.experts[rows.index];
    const bool apart = spec_.gate_bias != kNoWeight;
    if (apart) weights_.ReadRow(spec_.gate_bias, expert, inner_[rows.first]);
    weights_.ReadRow(spec_.up.bias, expert, inner_[rows.first] + (apart ? spec_.down.inputs : 0));
    for (int64_t row = 1; row < rows.count; ++row)
      std::copy_n(inner_[rows.first], inner_.width, inner_[rows.first + row]);
  }

  void EndWithBias(const ExpertRows& rows) {
    float* bias = inner_[capacity_];
    weights_.ReadRow(spec_.down.bias, routing_.experts[rows.index], bias);
    Add(outer_.Slice(rows.first, rows.count), {bias, rows.count, outer_.width, 0});
  }

  void AddResults(const Rows& sum) const {
    std::vector<int32_t> tokens;
    std::vector<float> weights;
    for (const int32_t pick : picks_) {
      tokens.push_back(static_cast<int32_t>(pick / routing_.per_token));
      weights.push_back(routing_.weights[pick]);
    }
    const int64_t faulty = AddWeighted(outer_.Slice(0, std::ssize(picks_)), tokens, weights, sum);
    if (faulty >= 0) routing_.BlameExpert(picks_[faulty], weights_);
  }

  WeightStore& weights_;
  const ExpertsSpec& spec_;
  const Rows x_;
  const std::function<bool()>& abandoned_;
  const Bf16Products bf16_;
  const int64_t capacity_;  // In rows.
  const WaveWidths widths_;
  const Activation buffers_;  // The two below, and then the scratch rows.
  const Rows outer_;
  const Rows inner_;
  const Routing routing_;
  const std::unique_ptr<RoutedExperts> routed_;
  std::vector<ExpertRows> wave_;
  std::vector<int32_t> picks_;  // One for each row of the wave.
};

}  // namespace

int64_t CpuMixFloats(const ExpertsSpec& spec, int64_t tokens) {
  return WaveRows(spec, tokens) * WaveWidths(spec).sum() + Routing::Bytes(spec, tokens) / 4;
}

Activation MixOnCpu(WeightStore& weights, const ExpertsSpec& spec, const Rows& x, const Rows& scores,
                    const std::function<bool()>& abandoned, Bf16Products bf16) {
  Activation sum(x.count, x.width);
  std::fill_n(sum.rows().data, x.count * x.width, 0);
  CpuMixer(weights, spec, x, scores, abandoned, bf16).AddTo(sum.rows());
  return sum;
}

}  // namespace ballast
