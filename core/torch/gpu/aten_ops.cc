#include "core/torch/gpu/aten_ops.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/softplus.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <map>

#include "core/base/error.h"
#include "core/estimate/gpu_step_bytes.h"
#include "core/torch/aten_layers.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/gpu/aten_attention.h"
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

at::Tensor AtenOps::VectorOf(WeightId id) const { return VectorOnGpu(weights_, id, tensors_->device); }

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
  const at::Tensor normal =
      norm.centred ? at::layer_norm(runs, {norm.width}, VectorOf(norm.weight),
                                    norm.bias == kNoWeight ? at::Tensor() : VectorOf(norm.bias), norm.epsilon)
                   : at::rms_norm(runs, {norm.width}, VectorOf(norm.weight), norm.epsilon);
  return AsActivation(normal.flatten(1));
}

void AtenOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  TensorOf(x).copy_(TensorOf(Normalize(x, norm)));
}

void AtenOps::Add(const Activation& sum, const Activation& x) { TensorOf(sum).add_(TensorOf(x)); }

void AtenOps::Rotate(const Activation& x, const RotarySpec& rotary) {
  at::Tensor& angles = tensors_->angles[&rotary];
  if (!angles.defined())
    angles = tensors_->Upload(RotationTable(rotary, batch_.positions), {x.rows().count, 1, 3, -1});
  RotateInPlace(TensorOf(x), angles);
}

void AtenOps::Scale(const Activation& x, float factor) { TensorOf(x).mul_(factor); }

void AtenOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ActivateInPlace(TensorOf(x), function);
  if (factor != nullptr) TensorOf(x).mul_(TensorOf(*factor));
}

Activation AtenOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                           const AttentionSpec& spec) {
  return AsActivation(
      tensors_->attention.Run(TensorOf(queries), TensorOf(keys), TensorOf(values), spec).to(tensors_->type));
}

void AtenOps::Recur(int64_t layer, int64_t offset, int64_t floats,
                    const std::function<void(int64_t, int64_t, const at::Tensor&)>& advance) {
  for (const Segment& segment : batch_.segments) {
    const StateBlock& block = segment.state->BlockOf(layer, 0);
    const int64_t slab_floats = block.shape().slab_bytes / 4;
    const auto slab_of = [&](const StateBlock& resident, int64_t slab) {
      return ViewOf(resident.on_gpu(), tensors_->device, 4 * slab * slab_floats, {slab_floats}, at::kFloat);
    };
    std::vector<float> staged(block.resident() ? 0 : slab_floats);
    if (!block.resident()) segment.state->ReadSlab(0, layer, std::as_writable_bytes(std::span(staged)));
    const at::Tensor slab = block.resident() ? slab_of(block, segment.state->layout().SlotOf(layer).slab)
                                             : tensors_->Upload(staged, {slab_floats});
    const at::Tensor state = slab.narrow(0, offset, floats);

    segment.Traverse(
        layer, [&](int64_t row, int64_t count) { advance(row, count, state); },
        [&](const StateBlock& copy, int64_t place) {
          slab_of(copy, place).narrow(0, offset, floats).copy_(state);
        });

    if (block.resident()) continue;
    ViewOf(std::span(staged)).copy_(slab);
    segment.state->WriteSlab(0, layer, std::as_bytes(std::span(staged)));
  }
}

void AtenOps::Convolve(const Activation& x, const ConvolutionSpec& spec) {
  const int64_t width = spec.width;
  const at::Tensor taps = VectorOf(spec.weight).view({width, -1});
  Recur(spec.layer, 0, spec.state_floats(), [&](int64_t row, int64_t count, const at::Tensor& state) {
    const at::Tensor past = state.view({width - 1, spec.channels});
    const at::Tensor own = TensorOf(x).narrow(0, row, count);
    const at::Tensor inputs = at::cat({past, own});
    past.copy_(inputs.narrow(0, count, width - 1));
    own.mul_(taps[width - 1]);
    for (int64_t k = 0; k + 1 < width; ++k) own.addcmul_(inputs.narrow(0, k, count), taps[k]);
    if (spec.bias != kNoWeight) own.add_(VectorOf(spec.bias));
  });
}

// Everything is viewed as [token, group, head, channel of the head, state]. Mamba has one group, and a head
// for each channel.
Activation AtenOps::Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                         const SelectiveScanSpec& spec) {
  const ScanSpec& sizes = spec.sizes;
  const bool has_heads = sizes.heads > 0;
  const int64_t heads = (has_heads ? sizes.heads : sizes.channels) / sizes.groups;
  const at::Tensor inputs = TensorOf(x).unflatten(1, {sizes.groups, heads, -1, 1});
  const at::Tensor steps = at::softplus(has_heads ? TensorOf(dt).add(VectorOf(spec.dt_bias)) : TensorOf(dt))
                               .clamp_(sizes.least_dt, sizes.most_dt)
                               .unflatten(1, {sizes.groups, heads, 1, 1});
  const at::Tensor decay =
      VectorOf(spec.a).view({-1, sizes.groups, heads, 1}).permute({1, 2, 3, 0}).contiguous();
  const auto shared = [&](const Activation& all) {
    return TensorOf(all).unflatten(1, {sizes.groups, 1, 1, -1});
  };
  const at::Tensor out = inputs.mul(VectorOf(spec.d).view({sizes.groups, heads, 1, 1})).contiguous();

  Recur(spec.layer, spec.state_offset, spec.state_floats(),
        [&](int64_t row, int64_t count, const at::Tensor& flat) {
          const at::Tensor state = flat.view({sizes.groups, heads, -1, sizes.state_size});
          for (int64_t at = row; at < row + count; at += ScanTokens(sizes)) {
            const int64_t tokens = std::min(ScanTokens(sizes), row + count - at);
            const auto own = [&](const at::Tensor& all) { return all.narrow(0, at, tokens); };
            const at::Tensor kept = own(steps).mul(decay).exp_();
            const at::Tensor states = own(steps).mul(own(inputs)).mul(own(shared(b)));
            for (int64_t i = 0; i < tokens; ++i) states[i].addcmul_(kept[i], i == 0 ? state : states[i - 1]);
            state.copy_(states[tokens - 1]);
            own(out).add_(states.mul_(own(shared(c))).sum(4, true));
          }
        });
  return AsActivation(out.flatten(1));
}

}  // namespace ballast
