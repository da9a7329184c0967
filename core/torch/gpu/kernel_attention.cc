#include "core/torch/gpu/kernel_attention.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/kernels/gpu_spans.h"

namespace ballast {
namespace {

// How many tokens a sequence's last one sees, and the blocks that have them.
struct SeenTokens {
  SeenTokens(const SequenceState& state, const AttentionSpec& spec)
      : count(spec.window == 0 ? state.size() : std::min(state.size(), spec.window)),
        first_block((state.size() - count) / kBlockTokens),
        end_block(CeilDiv(state.size(), kBlockTokens)) {}

  int64_t count, first_block, end_block;
};

gpu::HeadRule FromRow(gpu::HeadRule rule, int64_t row) {
  if (rule.angles != nullptr) rule.angles += row * 3 * rule.pairs;
  return rule;
}

bool ChangesHeads(const gpu::HeadRule& rule) { return rule.angles != nullptr || rule.normalizes != 0; }

}  // namespace

void LaunchHeads(GpuStep& step, const AttentionOperands& operands, const HeadRules& rules,
                 const AttentionSpec& spec, int64_t first_row, int64_t count, const gpu::CacheTable& cache) {
  const bool stores = cache.tokens != nullptr && !spec.borrows_cache;
  if (!stores && !ChangesHeads(rules.queries) && !ChangesHeads(rules.keys)) return;
  const int64_t kv_heads = spec.borrows_cache ? 0 : spec.kv_heads;
  step.Launch({gpu::KernelKind::kHeads}, {spec.heads + (stores ? 2 : 1) * kv_heads, count, 1},
              gpu::HeadsArguments{.queries = ValuesOf(operands.queries, first_row),
                                  .keys = ValuesOf(operands.keys, first_row),
                                  .values = ValuesOf(operands.values, first_row),
                                  .query_rule = FromRow(rules.queries, first_row),
                                  .key_rule = FromRow(rules.keys, first_row),
                                  .cache = cache,
                                  .heads = Count(spec.heads),
                                  .kv_heads = Count(spec.kv_heads),
                                  .head_size = Count(spec.head_size)});
}

KernelAttention::KernelAttention(const Batch& batch, GpuStep& step, StateTransfers& transfers,
                                 AtenAttention& for_prompts)
    : batch_(batch), step_(step), transfers_(transfers), for_prompts_(for_prompts) {
  for (const Segment& segment : batch.segments) {
    if (segment.count > 1 || segment.state == nullptr) {
      routes_.push_back(Route::kPrompt);
    } else {
      routes_.push_back(batch.spilled && segment.state->spilled() ? Route::kSpilled : Route::kResident);
    }
  }
}

const KernelAttention::Table& KernelAttention::TableOf(const AttentionSpec& spec) {
  Table& table = tables_[batch_.segments.front().state->layout().SlotOf(spec.layer).group];
  if (table.tokens.defined()) return table;
  std::vector<gpu::CachedToken> tokens(routes_.size());
  std::vector<std::byte*> blocks;
  for (size_t i = 0; i < routes_.size(); ++i) {
    if (routes_[i] != Route::kResident) continue;
    const SequenceState& state = *batch_.segments[i].state;
    const SeenTokens seen(state, spec);
    tokens[i] = {Count(state.size() - 1), Count(std::ssize(blocks) - seen.first_block)};
    for (int64_t block = seen.first_block; block < seen.end_block; ++block)
      blocks.push_back(state.BlockOf(spec.layer, block).on_gpu().data());
  }
  table.tokens = step_.Upload(tokens);
  table.blocks = step_.Upload(blocks);
  return table;
}

gpu::CacheTable KernelAttention::CacheOf(const Table& table, size_t first_token, int64_t slab_offset,
                                         const AttentionSpec& spec) const {
  const KvType type = batch_.segments.front().state->layout().kv_dtype();
  const KvLayout layout{spec.kv_heads, spec.head_size, type};
  return {ElementsOf<gpu::CachedToken>(table.tokens) + first_token, ElementsOf<std::byte*>(table.blocks),
          slab_offset, Count(layout.gpu_head_elements() * SizeOf(type)), static_cast<int32_t>(type)};
}

void KernelAttention::Decode(const Layer& layer, std::span<const Segment> segments,
                             const gpu::CacheTable& cache) {
  const AttentionSpec& spec = layer.spec;
  const int64_t row = segments.front().first_row;
  const int64_t count = std::ssize(segments);
  int64_t spans = 1;
  for (const Segment& segment : segments)
    spans = std::max(spans, GpuSpansFor(SeenTokens(*segment.state, spec).count));

  const int64_t floats = count * spec.heads * spans * GpuSpanFloats(spec.head_size);
  if (!spans_.defined() || spans_.numel() < floats) {
    spans_.reset();
    spans_ = step_.New({floats}, at::kFloat);
  }
  if (!arrivals_.defined() || arrivals_.numel() < 4 * count * spec.heads)
    arrivals_ = step_.Upload(std::vector<uint32_t>(count * spec.heads));

  LaunchHeads(step_, layer.operands, layer.rules, spec, row, count, cache);
  step_.Launch({gpu::KernelKind::kAttention, static_cast<uint8_t>(cache.type)},
               {spans, spec.kv_heads * CeilDiv(spec.heads / spec.kv_heads, gpu::kHeadsInBlock), count},
               gpu::AttentionArguments{.queries = ValuesOf(layer.operands.queries, row),
                                       .result = ValuesOf(layer.result, row),
                                       .sinks = ValuesOf(layer.operands.sinks),
                                       .cache = cache,
                                       .spans = ElementsOf<float>(spans_),
                                       .arrivals = ElementsOf<uint32_t>(arrivals_),
                                       .most_spans = Count(spans),
                                       .heads = Count(spec.heads),
                                       .kv_heads = Count(spec.kv_heads),
                                       .head_size = Count(spec.head_size),
                                       .window = Count(spec.window),
                                       .scale = spec.scale});
}

// Its table has the slabs themselves, since those that are brought up lie in no block.
void KernelAttention::DecodeSpilled(const Layer& layer, const Segment& segment) {
  const AttentionSpec& spec = layer.spec;
  SequenceState& state = *segment.state;
  const SeenTokens seen(state, spec);
  const auto resident = [&](int64_t block) { return state.BlockOf(spec.layer, block).resident(); };
  const int64_t slab_bytes = state.layout().GroupOf(spec.layer).shape.slab_bytes;
  int64_t absent = 0;
  for (int64_t block = seen.first_block; block < seen.end_block; ++block) absent += resident(block) ? 0 : 1;
  const at::Tensor brought = step_.New({absent * slab_bytes}, at::kByte);

  std::vector<std::byte*> slabs;
  std::byte* room = DataOf(brought);
  for (int64_t begin = seen.first_block, end = begin; begin < seen.end_block; begin = end) {
    if (resident(end++)) {
      slabs.push_back(state.BlockOf(spec.layer, begin).on_gpu().data() +
                      SlabOffset(state.layout(), spec.layer));
      continue;
    }
    while (end < seen.end_block && !resident(end)) ++end;
    transfers_.Bring(state, spec.layer, begin, end, room);
    for (int64_t block = begin; block < end; ++block, room += slab_bytes) slabs.push_back(room);
  }
  const gpu::CachedToken token{Count(state.size() - 1), Count(-seen.first_block)};
  const Table table{step_.Upload(std::vector{token}), step_.Upload(slabs)};
  Decode(layer, {&segment, 1}, CacheOf(table, 0, 0, spec));
  if (!spec.borrows_cache && !resident(seen.end_block - 1))
    transfers_.Return(state, spec.layer, seen.end_block - 1, slabs.back());
}

at::Tensor KernelAttention::Run(const AttentionOperands& operands, const HeadRules& rules,
                                const AttentionSpec& spec) {
  at::Tensor result = step_.New(operands.queries.size(0), spec.heads * spec.head_size);
  const Layer layer{operands, rules, spec, result};
  for (size_t first = 0, end = 0; first < routes_.size(); first = end) {
    const Segment& segment = batch_.segments[end++];
    if (routes_[first] == Route::kPrompt) {
      LaunchHeads(step_, operands, rules, spec, segment.first_row, segment.count);
      step_.Flush();
      result.narrow(0, segment.first_row, segment.count)
          .copy_(for_prompts_.RunSegment(segment, operands, spec));
    } else if (routes_[first] == Route::kSpilled) {
      DecodeSpilled(layer, segment);
    } else {
      while (end < routes_.size() && routes_[end] == Route::kResident) ++end;
      Decode(layer, std::span(batch_.segments).subspan(first, end - first),
             CacheOf(TableOf(spec), first, SlabOffset(segment.state->layout(), spec.layer), spec));
    }
  }
  return result;
}

}  // namespace ballast
