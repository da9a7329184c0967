#include "core/torch/gpu/aten_recurrence.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/estimate/gpu_recurrence_bytes.h"
#include "core/torch/gpu/aten_delta_rule.h"
#include "core/torch/views.h"

namespace ballast {

void AtenRecurrence::Recur(int64_t layer, int64_t offset, int64_t floats, const Advance& advance) const {
  for (const Segment& segment : batch_.segments) {
    const StateBlock& block = segment.state->BlockOf(layer, 0);
    const int64_t slab_floats = block.shape().slab_bytes / 4;
    const auto slab_of = [&](const StateBlock& resident, int64_t slab) {
      return ViewOf(resident.on_gpu(), step_.device(), 4 * slab * slab_floats, {slab_floats}, at::kFloat);
    };
    const at::Tensor slab = block.resident() ? slab_of(block, segment.state->layout().SlotOf(layer).slab)
                                             : step_.New({slab_floats}, at::kFloat);
    if (!block.resident()) transfers_.Bring(*segment.state, layer, 0, 1, DataOf(slab));
    const at::Tensor state = slab.narrow(0, offset, floats);
    segment.Traverse(
        layer, [&](int64_t row, int64_t count) { advance(segment, row, count, state); },
        [&](const StateBlock& copy, int64_t place) {
          slab_of(copy, place).narrow(0, offset, floats).copy_(state);
        });
    if (!block.resident()) transfers_.Return(*segment.state, layer, 0, DataOf(slab));
  }
}

void AtenRecurrence::Convolve(const at::Tensor& x, const ConvolutionSpec& spec) const {
  const int64_t width = spec.width;
  const at::Tensor taps = vectors_(spec.weight).to(at::kFloat).view({width, -1});
  at::Tensor wide = x.to(at::kFloat);  // It is `x` itself if that is f32.
  Recur(spec.layer, 0, spec.state_floats(),
        [&](const Segment& /*segment*/, int64_t row, int64_t count, const at::Tensor& state) {
          const at::Tensor past = state.view({width - 1, spec.channels});
          const at::Tensor own = wide.narrow(0, row, count);
          const at::Tensor inputs = at::cat({past, own});
          past.copy_(inputs.narrow(0, count, width - 1));
          own.mul_(taps[width - 1]);
          for (int64_t k = 0; k + 1 < width; ++k) own.addcmul_(inputs.narrow(0, k, count), taps[k]);
        });
  if (spec.bias != kNoWeight) wide.add_(vectors_(spec.bias));
  if (spec.silu) at::silu_(wide);
  x.copy_(wide);
}

// Everything is viewed as [token, group, head, channel of the head, state]. Mamba has one group, and a head
// for each channel.
at::Tensor AtenRecurrence::Scan(const at::Tensor& x, const at::Tensor& dt, const at::Tensor& b,
                                const at::Tensor& c, const SelectiveScanSpec& spec) const {
  const ScanSpec& sizes = spec.sizes;
  const bool has_heads = sizes.heads > 0;
  const int64_t heads = (has_heads ? sizes.heads : sizes.channels) / sizes.groups;
  const at::Tensor inputs = x.to(at::kFloat).unflatten(1, {sizes.groups, heads, -1, 1});
  const at::Tensor wide_dt = dt.to(at::kFloat);
  const at::Tensor steps = at::softplus(has_heads ? wide_dt.add(vectors_(spec.dt_bias)) : wide_dt)
                               .clamp_(sizes.least_dt, sizes.most_dt)
                               .unflatten(1, {sizes.groups, heads, 1, 1});
  const at::Tensor decay =
      vectors_(spec.a).to(at::kFloat).view({-1, sizes.groups, heads, 1}).permute({1, 2, 3, 0}).contiguous();
  const at::Tensor writes = b.to(at::kFloat).unflatten(1, {sizes.groups, 1, 1, -1});
  const at::Tensor reads = c.to(at::kFloat).unflatten(1, {sizes.groups, 1, 1, -1});
  const at::Tensor out = inputs.mul(vectors_(spec.d).view({sizes.groups, heads, 1, 1})).contiguous();

  Recur(spec.layer, spec.state_offset, spec.state_floats(),
        [&](const Segment& /*segment*/, int64_t row, int64_t count, const at::Tensor& flat) {
          const at::Tensor state = flat.view({sizes.groups, heads, -1, sizes.state_size});
          for (int64_t at = row; at < row + count; at += ScanTokens(sizes)) {
            const int64_t tokens = std::min(ScanTokens(sizes), row + count - at);
            const auto own = [&](const at::Tensor& all) { return all.narrow(0, at, tokens); };
            const at::Tensor kept = own(steps).mul(decay).exp_();
            const at::Tensor states = own(steps).mul(own(inputs)).mul(own(writes));
            for (int64_t i = 0; i < tokens; ++i) states[i].addcmul_(kept[i], i == 0 ? state : states[i - 1]);
            state.copy_(states[tokens - 1]);
            own(out).add_(states.mul_(own(reads)).sum(4, /*keepdim=*/true));
          }
        });
  return out.flatten(1).to(x.scalar_type());
}

at::Tensor AtenRecurrence::ApplyDeltaRule(const at::Tensor& qkv, const at::Tensor& strengths,
                                          const at::Tensor& dt, const DeltaRuleSpec& spec) const {
  const DeltaHeads& sizes = spec.sizes;
  const auto key_size = static_cast<double>(sizes.key_size);
  // An RMS norm leaves a length of sqrt(key_size).
  const auto for_each_head = [&](int64_t column, double length) {
    const at::Tensor own =
        qkv.narrow(1, column, sizes.key_width()).to(at::kFloat).unflatten(1, {-1, 1, sizes.key_size});
    return at::rms_norm(own, {sizes.key_size}, {}, kDeltaEpsilon / key_size)
        .mul_(length / std::sqrt(key_size))
        .expand({-1, -1, sizes.heads / sizes.key_heads, -1})
        .flatten(1, 2);
  };
  const DeltaTokens tokens{
      .queries = for_each_head(0, 1 / std::sqrt(key_size)),
      .keys = for_each_head(sizes.key_width(), 1),
      .values = qkv.narrow(1, 2 * sizes.key_width(), sizes.value_width())
                    .to(at::kFloat)
                    .unflatten(1, {sizes.heads, -1}),
      .strengths = strengths.to(at::kFloat).sigmoid().unsqueeze(2),
      .log_decays =
          at::softplus(dt.to(at::kFloat).add(vectors_(spec.dt_bias))).mul_(vectors_(spec.a)).unsqueeze(2)};
  const at::Tensor out = at::empty_like(tokens.values, at::MemoryFormat::Contiguous);

  std::optional<DeltaSpan> span;
  Recur(spec.layer, spec.state_offset, spec.state_floats(),
        [&](const Segment& segment, int64_t row, int64_t count, const at::Tensor& flat) {
          const at::Tensor state = flat.view({sizes.heads, sizes.key_size, sizes.value_size});
          for (int64_t at = row; at < row + count;) {
            const int64_t left = segment.first_row + segment.count - at;
            if ((at - segment.first_row) % kDeltaSpan == 0) {
              span.reset();
              if (left > 1)
                span.emplace(tokens, at, std::min(left, kDeltaSpan), segment.state->size() - left);
            }
            at += span ? span->AdvanceChunk(state, out) : AdvanceToken(tokens, at, state, out);
          }
        });
  return out.flatten(1).to(qkv.scalar_type());
}

}  // namespace ballast
