#include "core/torch/gpu/aten_ops.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/torch/aten_layers.h"
#include "core/torch/gpu/aten_experts.h"
#include "core/torch/gpu/gpu_adapters.h"
#include "core/torch/tensor_activation.h"

namespace ballast {

at::Tensor NormalizeTensor(const at::Tensor& x, const NormSpec& norm, const at::Tensor& weight,
                           const at::Tensor& bias) {
  const at::Tensor runs = x.unflatten(1, {-1, norm.width});
  if (norm.groups > 1) return at::rms_norm(runs, {norm.width}, {}, norm.epsilon).flatten(1).mul_(weight);
  const std::optional<at::Tensor> factors = weight.defined() ? std::optional(weight) : std::nullopt;
  const at::Tensor normal = norm.centred ? at::layer_norm(runs, {norm.width}, factors, bias, norm.epsilon)
                                         : at::rms_norm(runs, {norm.width}, factors, norm.epsilon);
  return normal.flatten(1);
}

at::Tensor DeinterleaveTensor(const at::Tensor& x, std::span<const int64_t> parts) {
  at::Tensor y = at::empty(x.sizes(), x.options());
  const at::Tensor runs = x.unflatten(1, {-1, std::reduce(parts.begin(), parts.end())});
  const int64_t count = runs.size(1);
  for (int64_t first = 0; const int64_t part : parts) {
    y.narrow(1, count * first, count * part).unflatten(1, {count, part}).copy_(runs.narrow(2, first, part));
    first += part;
  }
  return y;
}

AtenOps::AtenOps(WeightStore& weights, const Batch& batch, GpuStep& step, PieceWalk walk)
    : weights_(weights),
      batch_(batch),
      step_(step),
      attention_(batch, step, transfers_, weights.gpu()->traits().AttentionType(step.dtype())),
      walk_(std::move(walk)) {}

Activation AtenOps::Gather(WeightId table, int64_t width, std::span<const int32_t> rows) {
  std::vector<float> values(rows.size() * width);
  for (int64_t i = 0; i < std::ssize(rows); ++i) weights_.ReadRow(table, rows[i], &values[i * width]);
  return AsActivation(step_.UploadRows(values, width));
}

Activation AtenOps::Select(const Activation& x, std::span<const int32_t> rows) {
  return AsActivation(TensorOf(x).index_select(0, step_.Upload(std::as_bytes(rows)).view(at::kInt)));
}

Activation AtenOps::Deinterleave(const Activation& x, std::span<const int64_t> parts) {
  return AsActivation(DeinterleaveTensor(TensorOf(x), parts));
}

Activation AtenOps::Average(const Activation& x) {
  std::vector<at::Tensor> means;
  for (const Segment& segment : batch_.segments) {
    const std::vector<float> attended(segment.attended.begin(), segment.attended.end());
    const at::Tensor sum = TensorOf(x)
                               .narrow(0, segment.first_row, segment.count)
                               .mul(step_.UploadRows(attended, 1))
                               .sum(0, true, at::kFloat);
    means.push_back(sum.div_(std::ranges::count(attended, 1)).to(TensorOf(x).scalar_type()));
  }
  return AsActivation(at::cat(means));
}

void AtenOps::Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite) {
  const auto for_each_slice = [&](const SliceVisitor& visit) {
    weights_.ForEachSlice(linear.weight, visit, batch_.abandoned);
  };
  MultiplyByGpuSlices(weights_, linear, x, y, overwrite, for_each_slice, walk_);
  AdaptOnGpu(step_, batch_.adapted, linear, y, [&](const FactorProduct& product) {
    const auto& [factor, slice, narrowed, first_row, out, scale] = product;
    const at::Tensor lines = BytesAt(slice.data, slice.rows * factor.row_bytes(), step_.device())
                                 .view(ScalarTypeOf(*factor.encoding->plain()))
                                 .view({slice.rows, -1});
    out.narrow(1, slice.first_row, slice.rows)
        .addmm_(narrowed != nullptr ? *narrowed : x.narrow(0, first_row, out.size(0)),
                lines.to(x.scalar_type()).t(), narrowed != nullptr ? 1 : 0, scale);
  });
  if (linear.bias != kNoWeight) y.add_(VectorOf(linear.bias));
}

Activation AtenOps::Linear(const Activation& x, const LinearSpec& linear) {
  at::Tensor y = step_.New(x.rows().count, linear.outputs);
  Multiply(TensorOf(x), linear, y, /*overwrite=*/true);
  return AsActivation(std::move(y));
}

void AtenOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  Multiply(TensorOf(x), linear, TensorOf(sum), /*overwrite=*/false);
}

Activation AtenOps::Normalize(const Activation& x, const NormSpec& norm) {
  return AsActivation(NormalizeTensor(TensorOf(x), norm, VectorOf(norm.weight), VectorOf(norm.bias)));
}

void AtenOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  TensorOf(x).copy_(TensorOf(Normalize(x, norm)));
}

void AtenOps::Add(const Activation& sum, const Activation& x) { TensorOf(sum).add_(TensorOf(x)); }

const at::Tensor& AtenOps::AnglesOf(const RotarySpec& rotary) {
  at::Tensor& angles = angles_[&rotary];
  if (!angles.defined()) angles = step_.Upload(RotationTable(rotary, batch_));
  return angles;
}

void AtenOps::Rotate(const Activation& x, const RotarySpec& rotary) {
  const at::Tensor angles = AnglesOf(rotary).view(at::kFloat).view({x.rows().count, 1, 3, -1});
  RotateInPlace(TensorOf(x), rotary.head_size, angles.to(TensorOf(x).scalar_type()));
}

void AtenOps::Scale(const Activation& x, float factor) { TensorOf(x).mul_(factor); }

void AtenOps::ScaleByWeight(const Activation& x, WeightId factor) { TensorOf(x).mul_(VectorOf(factor)); }

void AtenOps::GateRows(const Activation& x, const Activation& gate) {
  TensorOf(x).mul_(TensorOf(gate).sigmoid());
}

// A long step goes piece by piece, and so has the bits of short ones.
Activation AtenOps::Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) {
  std::vector<at::Tensor> pieces;
  for (int64_t row = 0; row < x.rows().count; row += kStepTokens) {
    const auto own = [&](const Activation& all) { return TensorOf(all).slice(0, row, row + kStepTokens); };
    pieces.push_back(MixOnGpu(weights_, spec, own(x), own(scores), batch_.abandoned));
  }
  return AsActivation(pieces.size() == 1 ? pieces[0] : at::cat(pieces));
}

void AtenOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ActivateInPlace(TensorOf(x), function);
  if (factor != nullptr) TensorOf(x).mul_(TensorOf(*factor));
}

AttentionOperands AtenOps::OperandsOf(const Activation& queries, const Activation& keys,
                                      const Activation& values, const AttentionSpec& spec) const {
  AttentionOperands operands{.queries = TensorOf(queries), .sinks = VectorOf(spec.sinks)};
  if (!spec.borrows_cache) {
    operands.keys = TensorOf(keys);
    operands.values = TensorOf(values);
  }
  if (spec.bias) operands.bias = VectorOf(spec.bias->table);
  return operands;
}

Activation AtenOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                           const AttentionSpec& spec) {
  const at::Tensor mixed = attention_.Run(OperandsOf(queries, keys, values, spec), spec);
  return AsActivation(mixed.to(ScalarTypeOf(step_.dtype())).contiguous());
}

void AtenOps::Convolve(const Activation& x, const ConvolutionSpec& spec) {
  recurrence_.Convolve(TensorOf(x), spec);
}

Activation AtenOps::Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                         const SelectiveScanSpec& spec) {
  return AsActivation(recurrence_.Scan(TensorOf(x), TensorOf(dt), TensorOf(b), TensorOf(c), spec));
}

Activation AtenOps::ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                                   const DeltaRuleSpec& spec) {
  return AsActivation(recurrence_.ApplyDeltaRule(TensorOf(qkv), TensorOf(strengths), TensorOf(dt), spec));
}

}  // namespace ballast
