#include "core/torch/gpu/aten_ops.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "core/base/error.h"
#include "core/torch/aten_layers.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/gpu/aten_attention.h"
#include "core/torch/gpu/aten_experts.h"
#include "core/torch/gpu/aten_recurrence.h"
#include "core/torch/tensor_activation.h"

namespace ballast {

struct AtenOps::Tensors {
  // A copy on the device, of the activations' type.
  at::Tensor Upload(std::span<const float> values, at::IntArrayRef sizes) const {
    return ViewOf(values).view(sizes).to(device, at::kFloat, false, true).to(type);
  }

  c10::InferenceMode inference;
  c10::Device device;
  at::ScalarType type;
  AtenAttention attention;
  std::map<const RotarySpec*, at::Tensor> angles;  // Each is made at its first Rotate().
};

AtenOps::AtenOps(WeightStore& weights, const Batch& batch)
    : weights_(weights), batch_(batch), tensors_([&] {
        const DeviceTraits& traits = weights.gpu()->traits();
        const c10::Device device(traits.torch_device);
        return new Tensors{.device = device,
                           .type = ScalarTypeOf(weights.gpu_dtype()),
                           .attention = {batch, device, traits.AttentionType(weights.gpu_dtype())}};
      }()) {}

AtenOps::~AtenOps() = default;

std::vector<float> AtenOps::Download(const Activation& x) const {
  std::vector<float> values(x.rows().count * x.rows().width);
  if (!values.empty()) ViewOf(std::span(values)).view(TensorOf(x).sizes()).copy_(TensorOf(x).to(at::kFloat));
  return values;
}

at::Tensor AtenOps::VectorOf(WeightId id) const {
  return id == kNoWeight ? at::Tensor() : VectorOnGpu(weights_, id, tensors_->device);
}

Activation AtenOps::Gather(WeightId table, int64_t width, std::span<const int32_t> rows) {
  std::vector<float> values(rows.size() * width);
  for (int64_t i = 0; i < std::ssize(rows); ++i) weights_.ReadRow(table, rows[i], &values[i * width]);
  return AsActivation(tensors_->Upload(values, {std::ssize(rows), width}));
}

Activation AtenOps::Select(const Activation& x, std::span<const int32_t> rows) {
  // Copying indexes up would wait for the weights that are on their way.
  std::vector<at::Tensor> chosen;
  for (const int32_t row : rows) chosen.push_back(TensorOf(x).narrow(0, row, 1));
  return AsActivation(at::cat(chosen));
}

Activation AtenOps::Deinterleave(const Activation& x, std::span<const int64_t> parts) {
  at::Tensor y = at::empty(TensorOf(x).sizes(), TensorOf(x).options());
  const at::Tensor runs = TensorOf(x).unflatten(1, {-1, std::reduce(parts.begin(), parts.end())});
  const int64_t count = runs.size(1);
  for (int64_t first = 0; const int64_t part : parts) {
    y.narrow(1, count * first, count * part).unflatten(1, {count, part}).copy_(runs.narrow(2, first, part));
    first += part;
  }
  return AsActivation(std::move(y));
}

Activation AtenOps::Average(const Activation& x) {
  std::vector<at::Tensor> means;
  for (const Segment& segment : batch_.segments) {
    const std::vector<float> attended(segment.attended.begin(), segment.attended.end());
    const at::Tensor sum = TensorOf(x)
                               .narrow(0, segment.first_row, segment.count)
                               .mul(tensors_->Upload(attended, {segment.count, 1}))
                               .sum(0, true, at::kFloat);
    means.push_back(sum.div_(std::ranges::count(attended, 1)).to(tensors_->type));
  }
  return AsActivation(at::cat(means));
}

Activation AtenOps::Linear(const Activation& x, const LinearSpec& linear) {
  at::Tensor y = at::empty({x.rows().count, linear.outputs}, TensorOf(x).options());
  MultiplyOnGpu(weights_, linear, TensorOf(x), y, OptionsFor(/*overwrite=*/true));
  return AsActivation(std::move(y));
}

void AtenOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  MultiplyOnGpu(weights_, linear, TensorOf(x), TensorOf(sum), OptionsFor(/*overwrite=*/false));
}

Activation AtenOps::Normalize(const Activation& x, const NormSpec& norm) {
  const at::Tensor runs = TensorOf(x).unflatten(1, {-1, norm.width});
  if (norm.groups > 1)
    return AsActivation(
        at::rms_norm(runs, {norm.width}, {}, norm.epsilon).flatten(1).mul_(VectorOf(norm.weight)));
  std::optional<at::Tensor> weight;
  if (norm.weight != kNoWeight) weight = VectorOf(norm.weight);
  const at::Tensor normal =
      norm.centred ? at::layer_norm(runs, {norm.width}, weight, VectorOf(norm.bias), norm.epsilon)
                   : at::rms_norm(runs, {norm.width}, weight, norm.epsilon);
  return AsActivation(normal.flatten(1));
}

void AtenOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  TensorOf(x).copy_(TensorOf(Normalize(x, norm)));
}

void AtenOps::Add(const Activation& sum, const Activation& x) { TensorOf(sum).add_(TensorOf(x)); }

void AtenOps::Rotate(const Activation& x, const RotarySpec& rotary) {
  at::Tensor& angles = tensors_->angles[&rotary];
  if (!angles.defined()) angles = tensors_->Upload(RotationTable(rotary, batch_), {x.rows().count, 1, 3, -1});
  RotateInPlace(TensorOf(x), rotary.head_size, angles);
}

void AtenOps::Scale(const Activation& x, float factor) { TensorOf(x).mul_(factor); }

void AtenOps::ScaleByWeight(const Activation& x, WeightId factor) { TensorOf(x).mul_(VectorOf(factor)); }

void AtenOps::GateRows(const Activation& x, const Activation& gate) {
  TensorOf(x).mul_(TensorOf(gate).sigmoid());
}

Activation AtenOps::Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) {
  return AsActivation(MixOnGpu(weights_, spec, TensorOf(x), TensorOf(scores), batch_.abandoned));
}

void AtenOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ActivateInPlace(TensorOf(x), function);
  if (factor != nullptr) TensorOf(x).mul_(TensorOf(*factor));
}

Activation AtenOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                           const AttentionSpec& spec) {
  AtenAttention::Operands operands{.queries = TensorOf(queries), .sinks = VectorOf(spec.sinks)};
  if (!spec.borrows_cache) {
    operands.keys = TensorOf(keys);
    operands.values = TensorOf(values);
  }
  if (spec.bias) operands.bias = VectorOf(spec.bias->table);
  return AsActivation(tensors_->attention.Run(operands, spec).to(tensors_->type));
}

void AtenOps::Convolve(const Activation& x, const ConvolutionSpec& spec) {
  AtenRecurrence(weights_, batch_, tensors_->device).Convolve(TensorOf(x), spec);
}

Activation AtenOps::Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                         const SelectiveScanSpec& spec) {
  const AtenRecurrence recurrence(weights_, batch_, tensors_->device);
  return AsActivation(recurrence.Scan(TensorOf(x), TensorOf(dt), TensorOf(b), TensorOf(c), spec));
}

Activation AtenOps::ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                                   const DeltaRuleSpec& spec) {
  const AtenRecurrence recurrence(weights_, batch_, tensors_->device);
  return AsActivation(recurrence.ApplyDeltaRule(TensorOf(qkv), TensorOf(strengths), TensorOf(dt), spec));
}

}  // namespace ballast
