#include "core/torch/gpu/kernel_experts.h"

#include <algorithm>
#include <memory>

#include "core/nn/routing.h"
#include "core/torch/gpu/aten_experts.h"
#include "core/torch/gpu/kernel_products.h"
#include "core/torch/gpu/kernel_rows.h"

namespace ballast {
namespace {

// Each of its tensors has a row for each pick, in the order of the routing's `by_expert`.
class KernelMixer {
 public:
  // `rows` has the picks' tokens, and gets their results in their place.
  KernelMixer(GpuStep& step, WeightStore& weights, const ExpertsSpec& spec, const Routing& routing,
              const at::Tensor& rows)
      : step_(step),
        weights_(weights),
        spec_(spec),
        routing_(routing),
        up_{ExpertMatrix::kUp, spec.up, rows, step.New(rows.size(0), spec.up.outputs),
            BiasesOf(ExpertMatrix::kUp)},
        down_{ExpertMatrix::kDown, spec.down, step.New(rows.size(0), spec.down.inputs), rows,
              BiasesOf(ExpertMatrix::kDown)},
        routed_(routing.Bring(weights)) {}

  void Run(const std::function<bool()>& abandoned) {
    std::vector<size_t> resident;
    for (size_t index = 0; index < routing_.experts.size(); ++index) {
      if (routed_->resident(index)) resident.push_back(index);
    }
    if (!resident.empty()) RunExperts(resident);
    for (size_t index = 0; index < routing_.experts.size(); ++index) {
      if (routed_->resident(index)) continue;
      StopIfAbandoned(abandoned);
      RunExperts({&index, 1});
    }
  }

 private:
  struct Stage {
    ExpertMatrix matrix;
    const LinearSpec& linear;
    at::Tensor x, y;
    at::Tensor biases;  // A row for each of the routing's experts, if there are any.
  };

  at::Tensor BiasesOf(ExpertMatrix matrix) const {
    const LinearSpec& linear = matrix == ExpertMatrix::kUp ? spec_.up : spec_.down;
    if (linear.bias == kNoWeight) return {};
    std::vector<float> biases(routing_.experts.size() * linear.outputs);
    for (size_t index = 0; index < routing_.experts.size(); ++index)
      ReadExpertBias(weights_, spec_, matrix, routing_.experts[index], &biases[index * linear.outputs]);
    return step_.UploadRows(biases, linear.outputs);
  }

  int64_t FirstRowOf(size_t index) const {
    return routing_.PicksOf(index).data() - routing_.by_expert.data();
  }

  // The gate takes the rows between theirs too, which get their values later.
  void RunExperts(std::span<const size_t> indexes) {
    Multiply(up_, indexes);
    const int64_t first = FirstRowOf(indexes.front());
    const int64_t end = FirstRowOf(indexes.back()) + std::ssize(routing_.PicksOf(indexes.back()));
    LaunchExpertGate(step_, spec_, up_.y.slice(0, first, end), down_.x.slice(0, first, end));
    Multiply(down_, indexes);
  }

  void Multiply(const Stage& stage, std::span<const size_t> indexes) {
    ProductLaunches launches(step_, {stage.x}, {});
    for (const size_t index : indexes) {
      const int64_t row = FirstRowOf(index);
      const ProductLaunches::Target target{row, std::ssize(routing_.PicksOf(index)), stage.linear.outputs,
                                           ValuesOf(stage.y, row),
                                           ValuesOf(stage.biases, static_cast<int64_t>(index))};
      routed_->ForEachSlice(index, stage.matrix, [&](const WeightSlice& slice) {
        launches.Add(weights_.MatrixOf(stage.linear.weight), slice, target);
        if (!routed_->resident(index)) launches.Launch();  // The next slice may take its place.
      });
    }
    launches.Launch();
  }

  GpuStep& step_;
  WeightStore& weights_;
  const ExpertsSpec& spec_;
  const Routing& routing_;
  const Stage up_;
  const Stage down_;
  const std::unique_ptr<RoutedExperts> routed_;
};

}  // namespace

bool HasExpertKernels(const GpuStep& step, const WeightStore& weights, const ExpertsSpec& spec) {
  using enum gpu::KernelKind;
  const auto multiplies = [&](const LinearSpec& linear) {
    return HasProductKernel(step, weights, linear) && weights.OrdersOf(linear).inputs.empty();
  };
  const TrustedKernels& trusted = step.trusted();
  return multiplies(spec.up) && multiplies(spec.down) && trusted.Has(kSelection) &&
         trusted.Has(kExpertGate) && trusted.Has(kExpertSum);
}

void LaunchExpertGate(GpuStep& step, const ExpertsSpec& spec, const at::Tensor& both, const at::Tensor& to) {
  step.Launch({gpu::KernelKind::kExpertGate}, BlocksOver(to),
              gpu::ExpertGateArguments{.both = ValuesOf(both),
                                       .to = ValuesOf(to),
                                       .width = Count(spec.down.inputs),
                                       .clamp = spec.clamp.value_or(0),
                                       .clamps = spec.clamp.has_value(),
                                       .interleaved = spec.clamp && spec.interleaved,
                                       .function = spec.activation});
}

ExpertSums LaunchExpertSum(GpuStep& step, const at::Tensor& results, const std::vector<int32_t>& rows,
                           const std::vector<float>& weights, int64_t per_token) {
  ExpertSums found{step.New(std::ssize(rows) / per_token, results.size(1)),
                   step.Upload(std::vector<int32_t>(rows.size()))};
  const at::Tensor own_rows = step.Upload(rows);
  const at::Tensor own_weights = step.Upload(weights);
  step.Launch({gpu::KernelKind::kExpertSum}, BlocksOver(found.sums),
              gpu::ExpertSumArguments{ValuesOf(results), ValuesOf(found.sums), ElementsOf<int32_t>(own_rows),
                                      ElementsOf<float>(own_weights), ElementsOf<int32_t>(found.faults),
                                      Count(per_token), Count(results.size(1))});
  return found;
}

at::Tensor MixInKernels(GpuStep& step, WeightStore& weights, const ExpertsSpec& spec, const at::Tensor& x,
                        const at::Tensor& scores, const std::function<bool()>& abandoned) {
  std::vector<float> on_host(scores.numel());
  step.Download(scores, on_host.data());
  step.ring().Await();
  const auto routing =
      std::make_shared<const Routing>(Rows{on_host.data(), x.size(0), spec.count, spec.count}, spec, weights);

  const int64_t picks = std::ssize(routing->by_expert);
  std::vector<int32_t> token_of_row(picks);
  std::vector<int32_t> row_of_pick(picks);
  for (int32_t row = 0; row < picks; ++row) {
    token_of_row[row] = Count(routing->by_expert[row] / routing->per_token);
    row_of_pick[routing->by_expert[row]] = row;
  }
  const at::Tensor rows = LaunchSelect(step, x, token_of_row);
  KernelMixer(step, weights, spec, *routing, rows).Run(abandoned);

  ExpertSums found = LaunchExpertSum(step, rows, row_of_pick, routing->weights, routing->per_token);
  step.ring().Fetch(DataOf(found.faults), 4 * picks,
                    [routing, &weights](int64_t offset, std::span<const std::byte> faults) {
                      const auto fault = std::ranges::find(faults, std::byte{1});
                      if (fault != faults.end())
                        routing->BlameExpert(Count((offset + (fault - faults.begin())) / 4), weights);
                    });
  return std::move(found.sums);
}

}  // namespace ballast
