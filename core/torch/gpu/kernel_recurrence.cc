#include "core/torch/gpu/kernel_recurrence.h"

#include "core/base/arithmetic.h"

namespace ballast {

const KernelRecurrence::Table& KernelRecurrence::TableOf(int64_t layer) {
  Table& table = tables_[batch_.segments.front().state->layout().SlotOf(layer).group];
  if (table.sequences.defined()) return table;
  std::vector<gpu::Leg> legs;
  for (const Segment& segment : batch_.segments) {
    const StateBlock& block = segment.state->BlockOf(layer, 0);
    const int64_t first = std::ssize(legs);
    segment.Traverse(
        layer, [&](int64_t row, int64_t count) { legs.push_back({nullptr, Count(row), Count(count)}); },
        [&](const StateBlock& snapshot, int64_t /*slab*/) {
          legs.back().snapshot = snapshot.on_gpu().data();
        });
    table.on_host.push_back(
        {block.resident() ? block.on_gpu().data() : nullptr, Count(first), Count(std::ssize(legs) - first)});
  }
  table.sequences = step_.Upload(table.on_host);
  table.legs = step_.Upload(legs);
  return table;
}

void KernelRecurrence::Recur(int64_t layer, int64_t offset,
                             const std::function<void(const gpu::RecurrentTable&, int64_t)>& launch) {
  const Table& table = TableOf(layer);
  const StateLayout& layout = batch_.segments.front().state->layout();
  const int64_t in_block = SlabOffset(layout, layer) + 4 * offset;
  const auto* const legs = ElementsOf<gpu::Leg>(table.legs);
  for (int64_t first = 0, end = 0; first < std::ssize(table.on_host); first = end) {
    gpu::RecurrentSequence sequence = table.on_host[end++];
    if (sequence.state != nullptr) {
      while (end < std::ssize(table.on_host) && table.on_host[end].state != nullptr) ++end;
      launch({ElementsOf<gpu::RecurrentSequence>(table.sequences) + first, legs, in_block, in_block},
             end - first);
      continue;
    }
    SequenceState& state = *batch_.segments[first].state;
    const at::Tensor slab = step_.New({layout.GroupOf(layer).shape.slab_bytes}, at::kByte);
    sequence.state = DataOf(slab);
    transfers_.Bring(state, layer, 0, 1, sequence.state);
    const at::Tensor alone = step_.Upload(std::vector{sequence});
    launch({ElementsOf<gpu::RecurrentSequence>(alone), legs, 4 * offset, in_block}, 1);
    transfers_.Return(state, layer, 0, sequence.state);
  }
}

void KernelRecurrence::Convolve(const at::Tensor& x, const ConvolutionSpec& spec) {
  Recur(spec.layer, 0, [&](const gpu::RecurrentTable& table, int64_t sequences) {
    step_.Launch({gpu::KernelKind::kConvolution},
                 {CeilDiv(spec.channels, gpu::kConvolvedChannels), 1, sequences},
                 gpu::ConvolutionArguments{.x = ValuesOf(x),
                                           .taps = Vector(spec.weight),
                                           .bias = Vector(spec.bias),
                                           .table = table,
                                           .channels = Count(spec.channels),
                                           .width = Count(spec.width),
                                           .silu = spec.silu ? 1 : 0});
  });
}

at::Tensor KernelRecurrence::Scan(const at::Tensor& x, const at::Tensor& dt, const at::Tensor& b,
                                  const at::Tensor& c, const SelectiveScanSpec& spec) {
  const ScanSpec& sizes = spec.sizes;
  at::Tensor y = step_.New(x.size(0), sizes.channels);
  Recur(spec.layer, spec.state_offset, [&](const gpu::RecurrentTable& table, int64_t sequences) {
    step_.Launch({gpu::KernelKind::kScan}, {CeilDiv(sizes.channels, gpu::kStateColumns), 1, sequences},
                 gpu::ScanArguments{.x = ValuesOf(x),
                                    .dt = ValuesOf(dt),
                                    .b = ValuesOf(b),
                                    .c = ValuesOf(c),
                                    .y = ValuesOf(y),
                                    .dt_bias = Vector(spec.dt_bias),
                                    .a = Vector(spec.a),
                                    .d = Vector(spec.d),
                                    .table = table,
                                    .channels = Count(sizes.channels),
                                    .state_size = Count(sizes.state_size),
                                    .heads = Count(sizes.heads),
                                    .groups = Count(sizes.groups),
                                    .least_dt = sizes.least_dt,
                                    .most_dt = sizes.most_dt});
  });
  return y;
}

at::Tensor KernelRecurrence::ApplyDeltaRule(const at::Tensor& qkv, const at::Tensor& strengths,
                                            const at::Tensor& dt, const DeltaRuleSpec& spec) {
  const DeltaHeads& sizes = spec.sizes;
  at::Tensor y = step_.New(qkv.size(0), sizes.value_width());
  Recur(spec.layer, spec.state_offset, [&](const gpu::RecurrentTable& table, int64_t sequences) {
    step_.Launch({gpu::KernelKind::kDeltaRule},
                 {CeilDiv(sizes.value_size, gpu::kStateColumns), sizes.heads, sequences},
                 gpu::DeltaRuleArguments{.qkv = ValuesOf(qkv),
                                         .strengths = ValuesOf(strengths),
                                         .dt = ValuesOf(dt),
                                         .y = ValuesOf(y),
                                         .dt_bias = Vector(spec.dt_bias),
                                         .a = Vector(spec.a),
                                         .table = table,
                                         .heads = Count(sizes.heads),
                                         .key_heads = Count(sizes.key_heads),
                                         .key_size = Count(sizes.key_size),
                                         .value_size = Count(sizes.value_size)});
  });
  return y;
}

}  // namespace ballast
