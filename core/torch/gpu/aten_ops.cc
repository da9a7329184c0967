#include "core/torch/gpu/aten_ops.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/softplus.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/estimate/footprint.h"
#include "core/torch/aten_layers.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/gpu/aten_attention.h"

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
  std::array<at::Tensor, 2> angles;  // Each is made at its first Rotate().
};

AtenOps::AtenOps(const Network& network, ModelWeights& weights, const DeviceWeights::Pass& pass,
                 const KvLayout& layout, const Batch& batch)
    : network_(network), weights_(weights), pass_(pass), layout_(layout), batch_(batch), tensors_([&] {
        const DeviceTraits& traits = weights.gpu()->traits();
        const c10::Device device(traits.torch_device);
        return new Tensors{
            .device = device,
            .type = ScalarTypeOf(weights.gpu_dtype()),
            .attention = {network, layout, batch, device, traits.AttentionType(weights.gpu_dtype())}};
      }()) {}

AtenOps::~AtenOps() = default;

std::vector<float> AtenOps::Download(const Activation& x) const {
  std::vector<float> values(x.rows().count * x.rows().width);
  if (!values.empty()) ViewOf(std::span(values)).view(x.tensor().sizes()).copy_(x.tensor().to(at::kFloat));
  return values;
}

at::Tensor AtenOps::VectorOf(WeightId id) const {
  return ViewOf(weights_.on_gpu().vectors(), tensors_->device, weights_.GpuPlaceOf(id),
                {ElementCount(network_.weights[id].shape)}, tensors_->type);
}

Activation AtenOps::Gather(WeightId table, std::span<const int32_t> rows) {
  std::vector<float> values(rows.size() * network_.hidden);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    weights_.ReadRow(table, rows[i], &values[i * network_.hidden]);
  return Activation(tensors_->Upload(values, {std::ssize(rows), network_.hidden}));
}

Activation AtenOps::Select(const Activation& x, std::span<const int32_t> rows) {
  // Copying indexes up would wait for the weights that are on their way.
  std::vector<at::Tensor> chosen;
  for (const int32_t row : rows) chosen.push_back(x.tensor().narrow(0, row, 1));
  return Activation(at::cat(chosen));
}

Activation AtenOps::Average(const Activation& x) {
  std::vector<at::Tensor> means;
  for (const Segment& segment : batch_.segments) {
    const std::vector<float> attended(segment.attended.begin(), segment.attended.end());
    const at::Tensor sum = x.tensor()
                               .narrow(0, segment.first_row, segment.count)
                               .mul(tensors_->Upload(attended, {segment.count, 1}))
                               .sum(0, true, at::kFloat);
    means.push_back(sum.div_(std::ranges::count(attended, 1)).to(tensors_->type));
  }
  return Activation(at::cat(means));
}

void AtenOps::MultiplyByBase(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y,
                             bool overwrite) {
  const MatrixFormat format = weights_.FormatOf(linear);
  const at::ScalarType type = weights_.Expands(format) ? y.scalar_type() : ScalarTypeOf(format.dtype);
  const bool converts = type != y.scalar_type();
  const at::Tensor input = x.to(type);
  const at::Tensor output = converts ? at::empty(y.sizes(), y.options().dtype(type)) : y;
  // A slice is a run of stored rows: some of the outputs, or in GPT-2's layout some of the inputs.
  for (const DeviceWeights::Slice& slice : weights_.on_gpu().SlicesOf(weights_.GpuPlaceOf(linear.weight))) {
    if (batch_.abandoned()) throw CancelledError();
    const DeviceSlice stored{pass_.Use(slice), tensors_->device, slice, linear, format};
    stored.ForEachPiece(type, [&](int64_t first, const at::Tensor& rows) {
      const int kept = (overwrite || converts) && (first == 0 || !format.input_major) ? 0 : 1;
      if (format.input_major) {
        output.addmm_(input.narrow(1, first, rows.size(0)), rows, kept);
      } else {
        output.narrow(1, first, rows.size(0)).addmm_(input, rows.t(), kept);
      }
    });
  }
  if (converts) overwrite ? y.copy_(output) : y.add_(output.to(y.scalar_type()));
}

void AtenOps::Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite) {
  MultiplyByBase(x, linear, y, overwrite);
  ForEachAdapted(
      batch_.adapted, linear,
      [&](int64_t row, int64_t count, AdapterWeights& weights, const AdapterModule& module) {
        const auto multiply = [&](const at::Tensor& in, bool up, const at::Tensor& out) {
          const AdapterModule::Factor& factor = up ? module.up : module.down;
          weights.ForEachSlice(module, up, [&](int64_t first, int64_t rows, const std::byte* data) {
            const at::Tensor bytes = ViewOf(std::span(data, rows * factor.row_bytes()))
                                         .to(tensors_->device, at::kByte, false, true);
            const at::Tensor slice =
                bytes.view(ScalarTypeOf(factor.dtype)).view({rows, -1}).to(in.scalar_type());
            out.narrow(1, first, rows).addmm_(in, slice.t(), up ? 1 : 0, up ? module.scale : 1);
          });
        };
        const at::Tensor narrow = at::empty({count, module.rank()}, x.options());
        multiply(x.narrow(0, row, count), false, narrow);
        multiply(narrow, true, y.narrow(0, row, count));
      });
  if (linear.bias != kNoWeight) y.add_(VectorOf(linear.bias));
}

Activation AtenOps::Linear(const Activation& x, const LinearSpec& linear) {
  at::Tensor y = at::empty({x.rows().count, linear.outputs}, x.tensor().options());
  Multiply(x.tensor(), linear, y, true);
  return Activation(std::move(y));
}

void AtenOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  Multiply(x.tensor(), linear, sum.tensor(), false);
}

Activation AtenOps::Normalize(const Activation& x, const NormSpec& norm) {
  const at::Tensor runs = x.tensor().unflatten(1, {-1, norm.width});
  if (norm.groups > 1)
    return Activation(
        at::rms_norm(runs, {norm.width}, {}, norm.epsilon).flatten(1).mul_(VectorOf(norm.weight)));
  const at::Tensor normal =
      norm.centred ? at::layer_norm(runs, {norm.width}, VectorOf(norm.weight),
                                    norm.bias == kNoWeight ? at::Tensor() : VectorOf(norm.bias), norm.epsilon)
                   : at::rms_norm(runs, {norm.width}, VectorOf(norm.weight), norm.epsilon);
  return Activation(normal.flatten(1));
}

void AtenOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  x.tensor().copy_(Normalize(x, norm).tensor());
}

void AtenOps::Add(const Activation& sum, const Activation& x) { sum.tensor().add_(x.tensor()); }

void AtenOps::Rotate(const Activation& x, size_t rotary) {
  at::Tensor& angles = tensors_->angles[rotary];
  if (!angles.defined())
    angles = tensors_->Upload(RotationTable(network_.rotaries[rotary], batch_.positions),
                              {x.rows().count, 1, 3, -1});
  RotateInPlace(x.tensor(), angles);
}

void AtenOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ActivateInPlace(x.tensor(), function);
  if (factor != nullptr) x.tensor().mul_(factor->tensor());
}

Activation AtenOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                           int64_t layer) {
  return Activation(
      tensors_->attention.Run(queries.tensor(), keys.tensor(), values.tensor(), layer).to(tensors_->type));
}

void AtenOps::Recur(int64_t layer, int64_t offset, int64_t floats,
                    const std::function<void(int64_t, int64_t, const at::Tensor&)>& advance) {
  const int64_t slab_floats = network_.scan.state_floats();
  const auto slab_of = [&](const StateBlock& block) {
    return ViewOf(block.on_gpu(), tensors_->device, 4 * layer * slab_floats, {slab_floats}, at::kFloat);
  };
  for (const Segment& segment : batch_.segments) {
    const StateBlock& block = *segment.state->blocks()[0];
    std::vector<float> staged(block.resident() ? 0 : slab_floats);
    if (!block.resident()) segment.state->ReadSlab(0, layer, std::as_writable_bytes(std::span(staged)));
    const at::Tensor slab = block.resident() ? slab_of(block) : tensors_->Upload(staged, {slab_floats});
    const at::Tensor state = slab.narrow(0, offset, floats);

    segment.Traverse([&](int64_t row, int64_t count) { advance(row, count, state); },
                     [&](const StateBlock& copy) { slab_of(copy).narrow(0, offset, floats).copy_(state); });

    if (block.resident()) continue;
    ViewOf(std::span(staged)).copy_(slab);
    segment.state->WriteSlab(0, layer, std::as_bytes(std::span(staged)));
  }
}

void AtenOps::Convolve(const Activation& x, int64_t layer) {
  const MixerSpec& mixer = network_.blocks[layer].mixer;
  const int64_t width = network_.scan.conv_width;
  const at::Tensor taps = VectorOf(mixer.conv).view({width, -1});
  Recur(layer, 0, network_.scan.conv_floats(), [&](int64_t row, int64_t count, const at::Tensor& state) {
    const at::Tensor past = state.view({width - 1, network_.scan.conv_channels});
    const at::Tensor own = x.tensor().narrow(0, row, count);
    const at::Tensor inputs = at::cat({past, own});
    past.copy_(inputs.narrow(0, count, width - 1));
    own.mul_(taps[width - 1]);
    for (int64_t k = 0; k + 1 < width; ++k) own.addcmul_(inputs.narrow(0, k, count), taps[k]);
    if (mixer.conv_bias != kNoWeight) own.add_(VectorOf(mixer.conv_bias));
  });
}

// Everything is viewed as [token, group, head, channel of the head, state]. Mamba has one group, and a head
// for each channel.
Activation AtenOps::Scan(const Activation& x, const Activation& step, const Activation& write,
                         const Activation& read, int64_t layer) {
  const MixerSpec& mixer = network_.blocks[layer].mixer;
  const ScanSpec& spec = network_.scan;
  const bool second = spec.heads > 0;
  const int64_t heads = (second ? spec.heads : spec.channels) / spec.groups;
  const at::Tensor inputs = x.tensor().unflatten(1, {spec.groups, heads, -1, 1});
  const at::Tensor steps = at::softplus(second ? step.tensor().add(VectorOf(mixer.step_bias)) : step.tensor())
                               .clamp_(spec.least_step, spec.most_step)
                               .unflatten(1, {spec.groups, heads, 1, 1});
  const at::Tensor decay =
      VectorOf(mixer.decay).view({-1, spec.groups, heads, 1}).permute({1, 2, 3, 0}).contiguous();
  const auto shared = [&](const Activation& all) {
    return all.tensor().unflatten(1, {spec.groups, 1, 1, -1});
  };
  const at::Tensor out = inputs.mul(VectorOf(mixer.skip).view({spec.groups, heads, 1, 1})).contiguous();

  Recur(layer, spec.conv_floats(), spec.channels * spec.state_size,
        [&](int64_t row, int64_t count, const at::Tensor& flat) {
          const at::Tensor state = flat.view({spec.groups, heads, -1, spec.state_size});
          for (int64_t at = row; at < row + count; at += ScanTokens(spec)) {
            const int64_t tokens = std::min(ScanTokens(spec), row + count - at);
            const auto own = [&](const at::Tensor& all) { return all.narrow(0, at, tokens); };
            const at::Tensor kept = own(steps).mul(decay).exp_();
            const at::Tensor states = own(steps).mul(own(inputs)).mul(own(shared(write)));
            for (int64_t i = 0; i < tokens; ++i) states[i].addcmul_(kept[i], i == 0 ? state : states[i - 1]);
            state.copy_(states[tokens - 1]);
            own(out).add_(states.mul_(own(shared(read))).sum(4, true));
          }
        });
  return Activation(out.flatten(1));
}

}  // namespace ballast
