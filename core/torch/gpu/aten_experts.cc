#include "core/torch/gpu/aten_experts.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/nn/routing.h"
#include "core/torch/aten_layers.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

template <typename Value>
at::Tensor CopyUp(const std::vector<Value>& values, c10::Device device) {
  return ViewOf(std::span(values))
      .to(at::TensorOptions(device).dtype(c10::CppTypeToScalarType<Value>::value),
          /*non_blocking=*/false, /*copy=*/true);
}

std::vector<float> CopyDown(const at::Tensor& tensor) {
  std::vector<float> values(tensor.numel());
  ViewOf(std::span(values)).view(tensor.sizes()).copy_(tensor.to(at::kFloat));
  return values;
}

// Runs a layer's routed experts one after another, each on all its tokens.
class GpuMixer {
 public:
  GpuMixer(WeightStore& weights, const ExpertsSpec& spec, const Routing& routing,
           const std::function<bool()>& abandoned)
      : weights_(weights),
        spec_(spec),
        routing_(routing),
        abandoned_(abandoned),
        routed_(routing.Bring(weights)) {}

  // `rows` has a token for each pick, in the order of `by_expert`, and gets the results in their place.
  void Run(const at::Tensor& rows, int64_t tokens) {
    const at::Tensor inner = at::empty({tokens, spec_.up.outputs}, rows.options());
    int64_t first = 0;
    for (size_t index = 0; index < routing_.experts.size(); ++index) {
      const int64_t count = std::ssize(routing_.PicksOf(index));
      const at::Tensor own = rows.narrow(0, first, count);
      const at::Tensor both = inner.narrow(0, 0, count);
      Multiply(index, ExpertMatrix::kUp, own, both);
      Multiply(index, ExpertMatrix::kDown, ActivateExperts(spec_, both), own);
      first += count;
    }
  }

 private:
  void Multiply(size_t index, ExpertMatrix matrix, const at::Tensor& x, const at::Tensor& y) {
    StopIfAbandoned(abandoned_);
    const LinearSpec& linear = matrix == ExpertMatrix::kUp ? spec_.up : spec_.down;
    MultiplyByGpuSlices(weights_, linear, x, y, /*overwrite=*/true,
                        [&](const SliceVisitor& visit) { routed_->ForEachSlice(index, matrix, visit); });
    if (linear.bias == kNoWeight) return;
    std::vector<float> bias(linear.outputs);
    ReadExpertBias(weights_, spec_, matrix, routing_.experts[index], bias.data());
    y.add_(CopyUp(bias, y.device()).to(y.scalar_type()));
  }

  WeightStore& weights_;
  const ExpertsSpec& spec_;
  const Routing& routing_;
  const std::function<bool()>& abandoned_;
  const std::unique_ptr<RoutedExperts> routed_;
};

}  // namespace

at::Tensor ActivateExperts(const ExpertsSpec& spec, const at::Tensor& both) {
  const int64_t width = spec.down.inputs;
  if (spec.clamp) {
    const auto half = [&](int64_t which) {
      return spec.interleaved ? both.slice(1, which, 2 * width, 2) : both.narrow(1, which * width, width);
    };
    const at::Tensor gate = half(0).clamp_max(*spec.clamp);
    ActivateInPlace(gate, ActivationFunction::kQuickGelu);
    return gate.mul_(half(1).clamp_(-*spec.clamp, *spec.clamp).add_(1));
  }
  const at::Tensor gate = both.narrow(1, 0, width);
  ActivateInPlace(gate, spec.activation);
  return gate.mul_(both.narrow(1, width, width));
}

void ReadExpertBias(WeightStore& weights, const ExpertsSpec& spec, ExpertMatrix matrix, int32_t expert,
                    float* bias) {
  const bool gate_apart = matrix == ExpertMatrix::kUp && spec.gate_bias != kNoWeight;
  if (gate_apart) weights.ReadRow(spec.gate_bias, expert, bias);
  weights.ReadRow((matrix == ExpertMatrix::kUp ? spec.up : spec.down).bias, expert,
                  bias + (gate_apart ? spec.down.inputs : 0));
}

at::Tensor MixOnGpu(WeightStore& weights, const ExpertsSpec& spec, const at::Tensor& x,
                    const at::Tensor& scores, const std::function<bool()>& abandoned) {
  const int64_t tokens = x.size(0);
  std::vector<float> on_host = CopyDown(scores);
  const Routing routing({on_host.data(), tokens, spec.count, spec.count}, spec, weights);

  // Each row's token, and then each pick's row.
  const int64_t picks = std::ssize(routing.by_expert);
  std::vector<int64_t> places(2 * picks);
  for (int64_t row = 0; row < picks; ++row) {
    places[row] = routing.by_expert[row] / routing.per_token;
    places[picks + routing.by_expert[row]] = row;
  }
  const at::Tensor indexes = CopyUp(places, x.device());
  const at::Tensor factors = CopyUp(routing.weights, x.device());
  const at::Tensor rows = x.index_select(0, indexes.narrow(0, 0, picks));
  GpuMixer(weights, spec, routing, abandoned).Run(rows, tokens);

  // A token's results are added side by side, which is in a fixed order where adding them one by one would
  // not be.
  const at::Tensor results = rows.index_select(0, indexes.narrow(0, picks, picks)).to(at::kFloat);
  const std::vector<float> checks = CopyDown(results.sum(1));
  const auto faulty = std::ranges::find_if_not(checks, [](float sum) { return std::isfinite(sum); });
  if (faulty != checks.end()) routing.BlameExpert(static_cast<int32_t>(faulty - checks.begin()), weights);
  return results.mul_(factors.unsqueeze(1)).view({tokens, routing.per_token, -1}).sum(1).to(x.scalar_type());
}

}  // namespace ballast
