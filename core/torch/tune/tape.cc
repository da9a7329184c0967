#include "core/torch/tune/tape.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/silu_backward.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/zeros.h>

#include "core/memory/heap/heap_meter.h"
#include "core/torch/aten_layers.h"
#include "core/torch/tensor_activation.h"
#include "core/torch/tune/sample_attention.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

const void* StorageOf(const at::Tensor& x) { return x.storage().unsafeGetStorageImpl(); }

// gradient *= the function's slope at x.
void ApplySlope(at::Tensor gradient, const at::Tensor& x, ActivationFunction function) {
  switch (function) {
    case ActivationFunction::kTanh:
      gradient.div_(x.cosh().square_());
      break;
    case ActivationFunction::kSigmoid:
      at::sigmoid_backward_out(gradient, gradient, x.sigmoid());
      break;
    case ActivationFunction::kIdentity:
      break;
    case ActivationFunction::kSilu:
      at::silu_backward_out(gradient, gradient, x);
      break;
    case ActivationFunction::kGelu:
      at::gelu_backward_out(gradient, gradient, x);
      break;
    case ActivationFunction::kGeluTanh:
      at::gelu_backward_out(gradient, gradient, x, "tanh");
      break;
    case ActivationFunction::kQuickGelu:
      at::silu_backward_out(gradient, gradient, x.mul(kQuickGeluSlope));
      break;
    case ActivationFunction::kRelu:
      at::threshold_backward_out(gradient, gradient, x, 0);
      break;
  }
}

}  // namespace

at::Tensor Tape::GradientOf(const at::Tensor& x) {
  at::Tensor& whole = gradients_[StorageOf(x)];
  if (!whole.defined()) whole = at::zeros({static_cast<int64_t>(x.storage().nbytes() / 4)}, x.options());
  return whole.as_strided(x.sizes(), x.strides(), x.storage_offset());
}

void Tape::Record(std::function<void()> backward) {
  if (records_) steps_.push_back(std::move(backward));
}

void Tape::Backward() {
  for (; !steps_.empty(); steps_.pop_back()) steps_.back()();
}

at::Tensor Tape::NewTensor(int64_t count, int64_t width) {
  at::Tensor made = at::empty({count, width}, at::TensorOptions(frozen_.device()).dtype(at::kFloat));
  Record([this, made] { gradients_.erase(StorageOf(made)); });
  return made;
}

Activation Tape::Gather(WeightId table, int64_t width, std::span<const int32_t> rows) {
  const at::Tensor values = at::empty({std::ssize(rows), width}, at::kFloat);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const HeapPause paging;
    frozen_.weights().ReadRow(table, rows[i], values.data_ptr<float>() + i * width);
  }
  return AsActivation(values.to(frozen_.device()));
}

Activation Tape::Select(const Activation& x, std::span<const int32_t> rows) {
  const at::Tensor indexes = ViewOf(rows).to(frozen_.device(), at::kLong);
  at::Tensor y = NewTensor(std::ssize(rows), x.rows().width).copy_(TensorOf(x).index_select(0, indexes));
  Record([this, x, y, indexes] { GradientOf(TensorOf(x)).index_add_(0, indexes, GradientOf(y)); });
  return AsActivation(std::move(y));
}

void Tape::Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite) {
  const bool wanted = overwrite || linear.weight != spared_;
  if (wanted) frozen_.Forward(x, linear, y, overwrite);
  Record([this, x, y, linear] { frozen_.Backward(GradientOf(y), linear, GradientOf(x)); });

  const AdapterLayout& layout = adapter_.layout();
  const AdapterLayout::Module* module = layout.Find(linear.weight);
  if (module == nullptr) return;
  const auto factor = [&layout, module](std::span<float> all, bool up) {
    return up ? ViewOf(all.subspan(module->up, module->linear.outputs * layout.rank)).view({-1, layout.rank})
              : ViewOf(all.subspan(module->down, layout.rank * module->linear.inputs))
                    .view({layout.rank, -1});
  };
  const auto values = [this, factor](bool up) {
    return factor(adapter_.parameters(), up).to(frozen_.device());
  };
  const at::Tensor narrow = at::mm(x, values(false).t()).mul_(layout.scale);
  if (wanted) y.addmm_(narrow, values(true).t());
  Record([this, x, y, narrow, factor, values, scale = layout.scale] {
    const at::Tensor of_y = GradientOf(y);
    const at::Tensor of_narrow = at::mm(of_y, values(true)).mul_(scale);
    factor(adapter_.gradients(), true).add_(at::mm(narrow.t(), of_y).cpu().t());
    factor(adapter_.gradients(), false).add_(at::mm(of_narrow.t(), x).cpu());
    GradientOf(x).addmm_(of_narrow, values(false));
  });
}

Activation Tape::Linear(const Activation& x, const LinearSpec& linear) {
  at::Tensor y = NewTensor(x.rows().count, linear.outputs);
  Multiply(TensorOf(x), linear, y, true);
  return AsActivation(std::move(y));
}

void Tape::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  Multiply(TensorOf(x), linear, TensorOf(sum), false);
}

void Tape::Add(const Activation& sum, const Activation& x) {
  TensorOf(sum).add_(TensorOf(x));
  Record([this, sum, x] { GradientOf(TensorOf(x)).add_(GradientOf(TensorOf(sum))); });
}

void Tape::NormalizeInto(const at::Tensor& x, const NormSpec& norm, const at::Tensor& y) {
  const auto runs = [&norm](const at::Tensor& all) { return all.unflatten(1, {-1, norm.width}); };
  const auto vector = [&](WeightId id) {
    return frozen_.OnDevice({frozen_.weights().Vector(id), static_cast<size_t>(norm.width)});
  };
  const at::Tensor centred = norm.centred ? runs(x).sub(runs(x).mean(2, true)) : runs(x);
  const at::Tensor inverse = centred.mul(centred).mean(2, true).add_(norm.epsilon).rsqrt_();
  const at::Tensor normal = centred.mul(inverse);
  const at::Tensor weight = norm.weight == kNoWeight ? at::ones({1}, x.options()) : vector(norm.weight);
  at::Tensor out = runs(y);
  at::mul_out(out, normal, weight);
  if (norm.bias != kNoWeight) out.add_(vector(norm.bias));
  Record([this, x, y, &norm, runs, inverse, normal, weight] {
    const at::Tensor gradient = runs(GradientOf(y)).mul_(weight);
    const at::Tensor along = gradient.mul(normal).mean(2, true);
    if (norm.centred) gradient.sub_(gradient.mean(2, true));
    gradient.addcmul_(normal, along, -1);
    if (x.is_same(y)) {
      gradient.mul_(inverse);
    } else {
      runs(GradientOf(x)).addcmul_(gradient, inverse);
    }
  });
}

Activation Tape::Normalize(const Activation& x, const NormSpec& norm) {
  at::Tensor y = NewTensor(x.rows().count, x.rows().width);
  NormalizeInto(TensorOf(x), norm, y);
  return AsActivation(std::move(y));
}

void Tape::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  NormalizeInto(TensorOf(x), norm, TensorOf(x));
}

void Tape::Rotate(const Activation& x, const RotarySpec& rotary) {
  at::Tensor& angles = angles_[&rotary];
  if (!angles.defined())
    angles = frozen_.OnDevice(RotationTable(rotary, batch_)).clone().view({x.rows().count, 1, 3, -1});
  RotateInPlace(TensorOf(x), rotary.head_size, angles);
  Record(
      [this, x, &rotary, angles] { RotateInPlace(GradientOf(TensorOf(x)), rotary.head_size, angles, -1); });
}

void Tape::Scale(const Activation& x, float factor) {
  TensorOf(x).mul_(factor);
  Record([this, x, factor] { GradientOf(TensorOf(x)).mul_(factor); });
}

void Tape::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  const at::Tensor before = records_ ? TensorOf(x).clone() : at::Tensor();
  const at::Tensor by = factor == nullptr ? at::Tensor() : TensorOf(*factor);
  ActivateInPlace(TensorOf(x), function);
  if (by.defined()) TensorOf(x).mul_(by);
  Record([this, x, function, before, by] {
    const at::Tensor gradient = GradientOf(TensorOf(x));
    if (by.defined()) {
      // All that read x has been taken back, so its place is free.
      ActivateInPlace(TensorOf(x).copy_(before), function);
      GradientOf(by).addcmul_(gradient, TensorOf(x));
      gradient.mul_(by);
    }
    ApplySlope(gradient, before, function);
  });
}

Activation Tape::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                        const AttentionSpec& spec) {
  const at::Tensor out = NewTensor(queries.rows().count, queries.rows().width);
  for (const Segment& segment : batch_.segments) {
    const auto own = [&segment](const at::Tensor& all) {
      return all.narrow(0, segment.first_row, segment.count);
    };
    const auto attention = [&spec, own, queries, keys, values] {
      return SampleAttention(spec, own(TensorOf(queries)), own(TensorOf(keys)), own(TensorOf(values)));
    };
    attention().Forward(own(out));
    Record([this, own, attention, out, queries, keys, values] {
      attention().Backward(own(GradientOf(out)), own(GradientOf(TensorOf(queries))),
                           own(GradientOf(TensorOf(keys))), own(GradientOf(TensorOf(values))));
    });
  }
  return AsActivation(out);
}

}  // namespace ballast
