#include "core/torch/gpu/state_checks.h"

#include <array>
#include <functional>
#include <vector>

#include "core/torch/aten_layers.h"
#include "core/torch/gpu/aten_ops.h"
#include "core/torch/gpu/kernel_attention.h"
#include "core/torch/gpu/kernel_recurrence.h"

namespace ballast {
namespace {

constexpr int64_t kCheckedLayer = 1;  // Its slabs are not the first of their blocks.
using TokenCounts = std::array<int64_t, 2>;

// Two sequences, as one side of a comparison has them.
class CheckedSequences {
 public:
  CheckedSequences(CheckBench& bench, const StateSpec& spec, KvType type = KvType::kF32)
      : bench_(bench),
        layout_(std::array{spec, spec}, type, StateLayout::Form::kGpu, &bench.tools().device),
        states_{SequenceState(layout_), SequenceState(layout_)} {}

  Batch Extend(const TokenCounts& counts) {
    Batch batch;
    for (size_t i = 0; i < states_.size(); ++i) {
      SequenceState& state = states_[i];
      while (state.GroupLackingBlock(counts[i]))
        state.AddBlock(0, bench_.NewBlock(layout_.groups()[0].shape));
      state.Extend(counts[i]);
      batch.segments.push_back({.first_row = i == 0 ? 0 : counts[0], .count = counts[i], .state = &state});
    }
    return batch;
  }

 private:
  CheckBench& bench_;
  const StateLayout layout_;
  std::array<SequenceState, 2> states_;
};

AttentionOperands RandomOperands(CheckBench& bench, const TokenCounts& counts, const AttentionSpec& spec) {
  const auto random = [&](int64_t heads) {
    return bench.Random(counts[0] + counts[1], heads * spec.head_size);
  };
  return {random(spec.heads), random(spec.kv_heads), random(spec.kv_heads)};
}

DType AttentionTypeOf(CheckBench& bench) {
  return bench.tools().device.traits().AttentionType(bench.step().dtype());
}

// run(recurrence, x) gives the result of either class, for a copy of some random rows of that width.
template <typename Run>
void CheckRecurrence(CheckBench& bench, int64_t state_floats, const std::vector<at::Tensor>& vectors,
                     int64_t width, const Run& run) {
  const VectorSource source = [&](WeightId id) { return id == kNoWeight ? at::Tensor() : vectors[id]; };
  StateTransfers transfers(bench.step());
  CheckedSequences ours(bench, RecurrentSpec{state_floats});
  CheckedSequences theirs(bench, RecurrentSpec{state_floats});
  for (const TokenCounts& counts : {TokenCounts{1, 5}, TokenCounts{2, 1}}) {
    const at::Tensor x = bench.Random(counts[0] + counts[1], width);
    const Batch our_batch = ours.Extend(counts);
    const Batch their_batch = theirs.Extend(counts);
    KernelRecurrence kernels(our_batch, bench.step(), transfers, source);
    const AtenRecurrence aten(their_batch, bench.step(), transfers, source);
    bench.Compare(run(kernels, x.clone()), run(aten, x.clone()));
  }
}

}  // namespace

void CheckHeads(CheckBench& bench) {
  constexpr int64_t kPairs = 36;
  const AttentionSpec spec{.heads = 3, .kv_heads = 1, .head_size = 80};
  const RotarySpec rotary{.head_size = spec.head_size, .frequencies = bench.RandomFloats(kPairs)};
  const Batch batch{.positions = {3, 4}, .segments = {{.count = 2}}};
  const at::Tensor angles = bench.step().Upload(RotationTable(rotary, batch));
  const at::Tensor weight = bench.RandomVector(spec.head_size);
  const auto expected = [&](const at::Tensor& x) {
    at::Tensor y = NormalizeTensor(x, {.width = spec.head_size, .epsilon = 1e-5F}, weight, {});
    RotateInPlace(y, spec.head_size, angles.view(at::kFloat).view({2, 1, 3, -1}).to(x.scalar_type()));
    return y;
  };
  const AttentionOperands operands = RandomOperands(bench, {1, 1}, spec);
  const at::Tensor queries = expected(operands.queries);
  const at::Tensor keys = expected(operands.keys);
  const gpu::HeadRule rule{ValuesOf(weight), ElementsOf<float>(angles), kPairs, 1e-5F, 1};
  LaunchHeads(bench.step(), operands, {rule, rule}, spec, 0, 2);
  bench.Compare(operands.queries, queries);
  bench.Compare(operands.keys, keys);
}

// ATen reads both sides' prompts. The longer one has two spans.
void CheckAttention(CheckBench& bench, KvType type) {
  const AttentionSpec spec{.layer = kCheckedLayer,
                           .heads = 10,
                           .kv_heads = 2,
                           .head_size = 48,
                           .window = 140,
                           .scale = 0.5,
                           .sinks = 0};
  const KvSpec cache{spec.kv_heads, spec.head_size, spec.window};
  StateTransfers transfers(bench.step());
  CheckedSequences ours(bench, cache, type);
  CheckedSequences theirs(bench, cache, type);
  for (const TokenCounts& counts : {TokenCounts{150, 2}, TokenCounts{1, 1}}) {
    AttentionOperands operands = RandomOperands(bench, counts, spec);
    operands.sinks = bench.RandomVector(spec.heads);
    const Batch our_batch = ours.Extend(counts);
    const Batch their_batch = theirs.Extend(counts);
    AtenAttention for_prompts(our_batch, bench.step(), transfers, AttentionTypeOf(bench));
    const at::Tensor found =
        KernelAttention(our_batch, bench.step(), transfers, for_prompts).Run(operands, {}, spec);
    const at::Tensor expected =
        AtenAttention(their_batch, bench.step(), transfers, AttentionTypeOf(bench)).Run(operands, spec);
    for (const int64_t row : {0, -1}) bench.Compare(found[row], expected[row]);
  }
}

// It has kernels of its own for each size of head, and for windows.
void CheckFlashAttention(CheckBench& bench) {
  StateTransfers transfers(bench.step());
  for (const int64_t head_size : {64, 128, 256}) {
    for (const int64_t window : {0, 9}) {
      const AttentionSpec spec{.layer = kCheckedLayer,
                               .heads = 4,
                               .kv_heads = 2,
                               .head_size = head_size,
                               .window = window,
                               .scale = 0.25};
      const KvSpec cache{spec.kv_heads, head_size, window};
      std::array sides = {CheckedSequences(bench, cache, KvTypeOf(bench.step().dtype())),
                          CheckedSequences(bench, cache, KvTypeOf(bench.step().dtype()))};
      for (const TokenCounts& counts : {TokenCounts{600, 5}, TokenCounts{7, 20}}) {
        const AttentionOperands operands = RandomOperands(bench, counts, spec);
        const auto run = [&](CheckedSequences& side, bool flash) {
          bench.tools().trusted.flash = flash;
          const Batch batch = side.Extend(counts);
          return AtenAttention(batch, bench.step(), transfers, AttentionTypeOf(bench)).Run(operands, spec);
        };
        const at::Tensor found = run(sides[0], true);
        bench.Compare(found, run(sides[1], false));
      }
    }
  }
}

void CheckConvolution(CheckBench& bench) {
  const ConvolutionSpec spec{
      .layer = kCheckedLayer, .channels = 150, .width = 4, .weight = 0, .bias = 1, .silu = true};
  const std::vector vectors = {bench.RandomVector(spec.width * spec.channels),
                               bench.RandomVector(spec.channels)};
  CheckRecurrence(bench, spec.state_floats(), vectors, spec.channels,
                  [&](auto& recurrence, const at::Tensor& x) {
                    recurrence.Convolve(x, spec);
                    return x;
                  });
}

void CheckScan(CheckBench& bench) {
  for (const ScanSpec& sizes :
       {ScanSpec{.channels = 18, .state_size = 12},
        ScanSpec{.channels = 20, .state_size = 12, .heads = 4, .head_size = 5, .groups = 2}}) {
    const bool has_heads = sizes.heads > 0;
    const int64_t steps = has_heads ? sizes.heads : sizes.channels;
    const int64_t reads = sizes.groups * sizes.state_size;
    const SelectiveScanSpec spec{.layer = kCheckedLayer,
                                 .state_offset = 3,
                                 .sizes = sizes,
                                 .dt_bias = has_heads ? 2 : kNoWeight,
                                 .a = 0,
                                 .d = 1};
    const std::vector vectors = {bench.RandomVector(has_heads ? steps : spec.state_floats(), -1, 0),
                                 bench.RandomVector(steps), bench.RandomVector(steps)};
    CheckRecurrence(bench, 3 + spec.state_floats(), vectors, sizes.channels + steps + 2 * reads,
                    [&](auto& recurrence, const at::Tensor& x) {
                      const std::vector parts = x.split_with_sizes({sizes.channels, steps, reads, reads}, 1);
                      return recurrence.Scan(parts[0], parts[1], parts[2], parts[3], spec);
                    });
  }
}

void CheckDeltaRule(CheckBench& bench) {
  const DeltaHeads sizes{.heads = 4, .key_heads = 2, .key_size = 20, .value_size = 18};
  const DeltaRuleSpec spec{.layer = kCheckedLayer, .state_offset = 3, .sizes = sizes, .dt_bias = 0, .a = 1};
  const int64_t width = 2 * sizes.key_width() + sizes.value_width();
  const std::vector vectors = {bench.RandomVector(sizes.heads), bench.RandomVector(sizes.heads, -1, 0)};
  CheckRecurrence(bench, 3 + spec.state_floats(), vectors, width + 2 * sizes.heads,
                  [&](auto& recurrence, const at::Tensor& x) {
                    const std::vector parts = x.split_with_sizes({width, sizes.heads, sizes.heads}, 1);
                    return recurrence.ApplyDeltaRule(parts[0], parts[1], parts[2], spec);
                  });
}

}  // namespace ballast
