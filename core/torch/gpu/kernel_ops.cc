#include "core/torch/gpu/kernel_ops.h"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "core/torch/aten_reordering.h"
#include "core/torch/gpu/gpu_adapters.h"
#include "core/torch/gpu/kernel_experts.h"
#include "core/torch/tensor_activation.h"

namespace ballast {
namespace {

using gpu::KernelKind;

PieceWalk WalkFor(GpuStep& step) {
  return [&step](const Matrix& matrix, int64_t lines, const WeightSlice& slice, c10::Device device,
                 at::ScalarType type, const PieceVisitor& visit) {
    const std::optional<uint8_t> format = KernelFormatOf(*matrix.encoding);
    if (format && step.trusted().Has(KernelKind::kExpansion, *format)) {
      ExpandPieces(step, matrix, lines, slice, type, visit);
    } else {
      ForEachGpuPiece(matrix, lines, slice, device, type, visit);
    }
  };
}

bool IsRmsNormOf(const NormSpec& norm, int64_t width) {
  return norm.width == width && !norm.centred && norm.groups == 1;
}

}  // namespace

class KernelOps::PendingNorm final : public TensorStorage {
 public:
  PendingNorm(GpuStep& step, ProductInput input) : step_(step), input_(std::move(input)) {}

  // ATen may be about to read it.
  const at::Tensor& tensor() const override {
    if (!input_.epsilon) return input_.x;
    const at::Tensor y = step_.New(input_.x.size(0), input_.x.size(1));
    LaunchNorm(step_, input_.x, y, {.width = y.size(1), .epsilon = *input_.epsilon}, input_.norm_weight, {});
    step_.Flush();
    input_ = {y};
    return input_.x;
  }

  const ProductInput& input() const { return input_; }

 private:
  GpuStep& step_;
  mutable ProductInput input_;  // The result, with no norm, once it has been computed.
};

KernelOps::KernelOps(WeightStore& weights, const Batch& batch, GpuStep& step)
    : weights_(weights), batch_(batch), step_(step), aten_(weights, batch, step, WalkFor(step)) {}

template <typename Operation>
auto KernelOps::ThroughAten(const Operation& operation) {
  step_.Flush();
  if constexpr (std::is_void_v<decltype(operation())>) {
    operation();
  } else {
    Activation result = operation();
    step_.Hold(TensorOf(result));
    return result;
  }
}

const at::Tensor& KernelOps::Changing(const Activation& x) {
  const at::Tensor& tensor = TensorOf(x);
  std::erase_if(pending_, [](const auto& norm) { return norm.expired(); });
  for (const auto& pending : pending_) {
    if (const auto norm = pending.lock(); norm->input().x.is_alias_of(tensor)) norm->tensor();
  }
  return tensor;
}

Activation KernelOps::Normalize(const Activation& x, const NormSpec& norm) {
  if (!Trusts(KernelKind::kNorm)) return ThroughAten([&] { return aten_.Normalize(x, norm); });
  const Rows& sizes = x.rows();
  if (sizes.count <= gpu::kMostProductTokens && IsRmsNormOf(norm, sizes.width)) {
    auto pending = std::make_shared<const PendingNorm>(
        step_, ProductInput{TensorOf(x), norm.epsilon, VectorOf(norm.weight)});
    pending_.push_back(pending);
    return {std::move(pending), sizes};
  }
  at::Tensor y = step_.New(sizes.count, sizes.width);
  LaunchNorm(step_, TensorOf(x), y, norm, VectorOf(norm.weight), VectorOf(norm.bias));
  return AsActivation(std::move(y));
}

void KernelOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  const at::Tensor& tensor = Changing(x);
  if (!Trusts(KernelKind::kNorm)) return ThroughAten([&] { aten_.NormalizeInPlace(x, norm); });
  LaunchNorm(step_, tensor, tensor, norm, VectorOf(norm.weight), VectorOf(norm.bias));
}

bool KernelOps::Multiplies(const Activation& x, const LinearSpec& linear) const {
  const auto trusts = [&](DType dtype) { return Trusts(KernelKind::kProduct, gpu::FormatNumber(dtype)); };
  const bool adapts = trusts(DType::kF32) && trusts(DType::kF16) && trusts(DType::kBF16);
  return x.rows().count <= gpu::kMostProductTokens && HasProductKernel(step_, weights_, linear) &&
         (batch_.adapted.empty() || adapts);
}

void KernelOps::Multiply(const Activation& x, std::span<const LinearSpec> linears,
                         std::span<const at::Tensor> ys, const ProductLaunches::Terms& terms) {
  const auto* pending = dynamic_cast<const PendingNorm*>(x.storage().get());
  const ProductInput input = pending != nullptr ? pending->input() : ProductInput{TensorOf(x)};
  ProductInput stored = input;
  if (const Reordering order = weights_.OrdersOf(linears.front()).inputs; !order.empty()) {
    const auto reorder = [&] {
      return AsActivation(InStoredOrder(TensorOf(x), order, ScalarTypeOf(step_.dtype())));
    };
    stored = {TensorOf(ThroughAten(reorder))};
  }

  ProductLaunches launches(step_, stored, terms);
  for (size_t i = 0; i < linears.size(); ++i) {
    const LinearSpec& linear = linears[i];
    const ProductLaunches::Target target{0, x.rows().count, linear.outputs, ValuesOf(ys[i]),
                                         ValuesOf(VectorOf(linear.bias))};
    const auto add = [&](const WeightSlice& slice) {
      launches.Add(weights_.MatrixOf(linear.weight), slice, target);
      if (!weights_.rests_on_gpu()) launches.Launch();
    };
    weights_.ForEachSlice(linear.weight, add, batch_.abandoned);
  }
  launches.Launch();
  for (size_t i = 0; i < linears.size(); ++i) Adapt(input, linears[i], ys[i]);
}

void KernelOps::Adapt(const ProductInput& input, const LinearSpec& linear, const at::Tensor& y) {
  AdaptOnGpu(step_, batch_.adapted, linear, y, [&](const FactorProduct& product) {
    const bool adds = product.narrowed != nullptr;
    ProductLaunches launches(
        step_, adds ? ProductInput{*product.narrowed} : input,
        {.outcome = adds ? gpu::Outcome::kAdd : gpu::Outcome::kOverwrite, .scale = product.scale});
    launches.Add(
        product.factor, product.slice,
        {adds ? 0 : product.first_row, product.out.size(0), product.out.size(1), ValuesOf(product.out)});
    launches.Launch();
  });
}

Activation KernelOps::Linear(const Activation& x, const LinearSpec& linear) {
  if (!Multiplies(x, linear)) return ThroughAten([&] { return aten_.Linear(x, linear); });
  return Linears(x, {&linear, 1}).front();
}

std::vector<Activation> KernelOps::Linears(const Activation& x, std::span<const LinearSpec> linears) {
  const auto joins = [&](const LinearSpec& linear) {
    return Multiplies(x, linear) &&
           weights_.OrdersOf(linear).inputs == weights_.OrdersOf(linears.front()).inputs;
  };
  if (!std::ranges::all_of(linears, joins)) return Ops::Linears(x, linears);
  std::vector<at::Tensor> ys;
  std::vector<Activation> results;
  results.reserve(linears.size());
  for (const LinearSpec& linear : linears)
    results.push_back(AsActivation(ys.emplace_back(step_.New(x.rows().count, linear.outputs))));
  Multiply(x, linears, ys, {});
  return results;
}

void KernelOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  const at::Tensor& y = Changing(sum);
  if (!Multiplies(x, linear)) return ThroughAten([&] { aten_.AddLinear(sum, x, linear); });
  Multiply(x, {&linear, 1}, {&y, 1}, {.outcome = gpu::Outcome::kAdd});
}

// An adapter's term would come too late for the gate.
Activation KernelOps::GatedLinears(const Activation& x, const LinearSpec& gate, const LinearSpec& up,
                                   ActivationFunction function) {
  if (!Multiplies(x, up) || !batch_.adapted.empty()) return Ops::GatedLinears(x, gate, up, function);
  Activation gated = Linear(x, gate);
  Multiply(x, {&up, 1}, {&TensorOf(gated), 1}, {.outcome = gpu::Outcome::kGate, .function = function});
  return gated;
}

Activation KernelOps::Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) {
  if (!HasExpertKernels(step_, weights_, spec))
    return ThroughAten([&] { return aten_.Mix(x, scores, spec); });
  return AsActivation(MixInKernels(step_, weights_, spec, TensorOf(x), TensorOf(scores), batch_.abandoned));
}

// It only uploads.
Activation KernelOps::Gather(WeightId table, int64_t width, std::span<const int32_t> rows) {
  return aten_.Gather(table, width, rows);
}

Activation KernelOps::Select(const Activation& x, std::span<const int32_t> rows) {
  if (!Trusts(KernelKind::kSelection)) return ThroughAten([&] { return aten_.Select(x, rows); });
  return AsActivation(LaunchSelect(step_, TensorOf(x), rows));
}

Activation KernelOps::Deinterleave(const Activation& x, std::span<const int64_t> parts) {
  if (!Trusts(KernelKind::kSelection) || parts.size() > kMostInterleavedParts)
    return ThroughAten([&] { return aten_.Deinterleave(x, parts); });
  return AsActivation(LaunchDeinterleave(step_, TensorOf(x), parts));
}

Activation KernelOps::Average(const Activation& x) {
  return ThroughAten([&] { return aten_.Average(x); });
}

bool KernelOps::TryElementwise(const Activation& x, const ElementwiseWork& work) {
  const at::Tensor& tensor = Changing(x);
  if (!Trusts(KernelKind::kElementwise)) return false;
  LaunchElementwise(step_, tensor, work);
  return true;
}

void KernelOps::Add(const Activation& sum, const Activation& x) {
  if (!TryElementwise(sum, {.role = gpu::Operand::kTerm, .other = TensorOf(x)}))
    ThroughAten([&] { aten_.Add(sum, x); });
}

void KernelOps::Scale(const Activation& x, float factor) {
  if (!TryElementwise(x, {.scale = factor})) ThroughAten([&] { aten_.Scale(x, factor); });
}

void KernelOps::ScaleByWeight(const Activation& x, WeightId factor) {
  if (!TryElementwise(x, {.role = gpu::Operand::kFactorOfRow, .other = VectorOf(factor)}))
    ThroughAten([&] { aten_.ScaleByWeight(x, factor); });
}

void KernelOps::GateRows(const Activation& x, const Activation& gate) {
  if (!TryElementwise(x, {.role = gpu::Operand::kGateOfRow, .other = TensorOf(gate)}))
    ThroughAten([&] { aten_.GateRows(x, gate); });
}

void KernelOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ElementwiseWork work{.function = function};
  if (factor != nullptr)
    work = {.function = function, .role = gpu::Operand::kFactor, .other = TensorOf(*factor)};
  if (!TryElementwise(x, work)) ThroughAten([&] { aten_.Activate(x, function, factor); });
}

void KernelOps::Rotate(const Activation& x, const RotarySpec& rotary) {
  Changing(x);
  ThroughAten([&] { aten_.Rotate(x, rotary); });
}

Activation KernelOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                             const AttentionSpec& spec) {
  return ThroughAten([&] { return aten_.Attend(queries, keys, values, spec); });
}

gpu::HeadRule KernelOps::RuleFor(const Activation& x, const NormSpec* norm, const RotarySpec* rotary,
                                 int64_t head_size) {
  gpu::HeadRule rule;
  if (norm != nullptr || rotary != nullptr) Changing(x);
  if (norm != nullptr && IsRmsNormOf(*norm, head_size)) {
    rule = {.norm_weight = ValuesOf(VectorOf(norm->weight)), .epsilon = norm->epsilon, .normalizes = 1};
  } else if (norm != nullptr) {
    NormalizeInPlace(x, *norm);
  }
  if (rotary != nullptr) {
    rule.angles = ElementsOf<float>(aten_.AnglesOf(*rotary));
    rule.pairs = Count(std::ssize(rotary->frequencies));
  }
  return rule;
}

Activation KernelOps::PrepareAndAttend(const Activation& queries, const Activation& keys,
                                       const Activation& values, const HeadsSpec& heads,
                                       const AttentionSpec& spec) {
  if (!Trusts(KernelKind::kHeads) || spec.head_size > gpu::kLargestHead)
    return Ops::PrepareAndAttend(queries, keys, values, heads, spec);
  const AttentionOperands operands = aten_.OperandsOf(queries, keys, values, spec);
  const HeadRules rules{RuleFor(queries, heads.query_norm, heads.query_rotary, spec.head_size),
                        RuleFor(keys, heads.key_norm, heads.key_rotary, spec.head_size)};
  const SequenceState* state = batch_.segments.front().state;
  if (state != nullptr && Trusts(KernelKind::kAttention, static_cast<uint8_t>(state->layout().kv_dtype())))
    return AsActivation(decoding_.Run(operands, rules, spec));
  LaunchHeads(step_, operands, rules, spec, 0, queries.rows().count);
  return Attend(queries, keys, values, spec);
}

void KernelOps::Convolve(const Activation& x, const ConvolutionSpec& spec) {
  const at::Tensor& tensor = Changing(x);
  if (!Trusts(KernelKind::kConvolution)) return ThroughAten([&] { aten_.Convolve(x, spec); });
  recurring_.Convolve(tensor, spec);
}

Activation KernelOps::Scan(const Activation& x, const Activation& dt, const Activation& b,
                           const Activation& c, const SelectiveScanSpec& spec) {
  if (!Trusts(KernelKind::kScan) || spec.sizes.state_size > gpu::kLongestStateColumn)
    return ThroughAten([&] { return aten_.Scan(x, dt, b, c, spec); });
  return AsActivation(recurring_.Scan(TensorOf(x), TensorOf(dt), TensorOf(b), TensorOf(c), spec));
}

Activation KernelOps::ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                                     const DeltaRuleSpec& spec) {
  if (!Trusts(KernelKind::kDeltaRule) || spec.sizes.key_size > gpu::kLongestStateColumn)
    return ThroughAten([&] { return aten_.ApplyDeltaRule(qkv, strengths, dt, spec); });
  return AsActivation(recurring_.ApplyDeltaRule(TensorOf(qkv), TensorOf(strengths), TensorOf(dt), spec));
}

}  // namespace ballast
