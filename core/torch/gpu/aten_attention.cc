#include "core/torch/gpu/aten_attention.h"

#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/estimate/gpu_step_bytes.h"

namespace ballast {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr int64_t kMaskAlignment = 16;  // Else the kernel would copy the mask.

// For the last `queries` of `keys` tokens.
at::Tensor CausalMask(int64_t queries, int64_t keys, int64_t window, const at::TensorOptions& options) {
  const auto hidden = [&] { return at::full({queries, RoundUp(keys, kMaskAlignment)}, kHidden, options); };
  at::Tensor mask = hidden().triu_(keys - queries + 1);
  if (window > 0 && keys > window) mask.add_(hidden().tril_(keys - queries - window));
  return mask.narrow(1, 0, keys);
}

at::Tensor SegmentMask(const Batch& batch, bool causal, int64_t window, const at::TensorOptions& options) {
  std::vector<int32_t> asking;
  std::vector<int32_t> seen;
  for (const Segment& segment : batch.segments) {
    for (const uint8_t attended : segment.attended) {
      asking.push_back(static_cast<int32_t>(segment.first_row));
      seen.push_back(attended == 0 ? -1 : asking.back());
    }
  }
  const int64_t tokens = std::ssize(asking);
  seen.resize(RoundUp(tokens, kMaskAlignment), -1);
  const at::Tensor visible = ViewOf(std::span(asking))
                                 .to(options.device())
                                 .unsqueeze(1)
                                 .eq(ViewOf(std::span(seen)).to(options.device()));
  if (causal || window > 0) {
    visible.tril_(causal ? 0 : window - 1);
    if (window > 0) visible.triu_(1 - window);
    visible.diagonal().fill_(true);  // A masked token that saw nothing would give NaN, which spreads.
  }
  return at::full(visible.sizes(), kHidden, options).masked_fill_(visible, 0);
}

// As [head of the keys, head of its group, query, key], with rows as long as SegmentMask()'s. A sequence's
// tokens are consecutive, so their distances in the batch are their distances in it.
at::Tensor BiasOfScores(const AttentionSpec& spec, const at::Tensor& table, int64_t tokens) {
  const int64_t reach = spec.bias->reach();
  const at::Tensor buckets = ViewOf(std::span(spec.bias->buckets)).to(table.device());
  const at::Tensor by_distance = table.view({-1, spec.heads}).index_select(0, buckets).t().contiguous();
  const at::Tensor places = at::arange(RoundUp(tokens, kMaskAlignment), buckets.options());
  const at::Tensor distances = places.sub(places.narrow(0, 0, tokens).unsqueeze(1)).clamp_(-reach, reach);
  return by_distance.index_select(1, distances.add_(reach).view(-1))
      .view({spec.kv_heads, -1, tokens, places.size(0)});
}

at::Tensor Unpadded(const at::Tensor& mixed, const AttentionSpec& spec) {
  return mixed.narrow(3, 0, spec.head_size).reshape({mixed.size(0), -1});
}

int64_t PaddedHeadSize(const AttentionSpec& spec) {
  return KvLayout{spec.kv_heads, spec.head_size}.gpu_head_size();
}

int64_t HeadElements(const SequenceState& state, const AttentionSpec& spec) {
  return KvLayout{spec.kv_heads, spec.head_size, state.layout().kv_dtype()}.gpu_head_elements();
}

at::ScalarType ElementTypeOf(const SequenceState& state) {
  const std::optional<DType> dtype = FloatTypeOf(state.layout().kv_dtype());
  return dtype ? ScalarTypeOf(*dtype) : at::kChar;
}

// Of some tokens of an int8 state.
at::Tensor ScalesOf(const at::Tensor& state, const AttentionSpec& spec) {
  return state.slice(3, PaddedHeadSize(spec)).view(at::kBFloat16);
}

// Tokens of the state as floats, which are still rotated if it is int8.
at::Tensor Widened(const at::Tensor& state, const AttentionSpec& spec, at::ScalarType type) {
  if (state.scalar_type() != at::kChar) return state.to(type);
  return state.narrow(3, 0, PaddedHeadSize(spec)).to(type).mul_(ScalesOf(state, spec).to(type));
}

// Hadamard's matrix is made on the device, by doubling.
at::Tensor HadamardMatrix(int64_t size, c10::Device device) {
  at::Tensor matrix =
      at::full({1, 1}, 1 / std::sqrt(static_cast<double>(size)), at::TensorOptions(device).dtype(at::kFloat));
  while (matrix.size(0) < size)
    matrix = at::cat({at::cat({matrix, matrix}, 1), at::cat({matrix, matrix.neg()}, 1)});
  return matrix;
}

// Each head of the state serves a group of the queries' heads, without being copied: for one token the group
// stands in for the queries' length, and for more it is a dimension along which the state has a stride of 0.
// With sinks, the first token of the state is one that every query sees.
at::Tensor AttendCausally(const at::Tensor& queries, const at::Tensor& state, const AttentionSpec& spec) {
  const int64_t tokens = queries.size(0);
  const int64_t length = state.size(0);
  const at::Tensor grouped = queries.unflatten(1, {spec.kv_heads, -1});
  const at::Tensor keys = state.select(1, 0).transpose(0, 1);
  const at::Tensor values = state.select(1, 1).transpose(0, 1);
  if (tokens == 1)
    return at::scaled_dot_product_attention(grouped, keys.unsqueeze(0), values.unsqueeze(0), {}, 0, false,
                                            spec.scale);

  const auto shared = [&](const at::Tensor& x) {
    return x.unsqueeze(1).expand({-1, grouped.size(2), -1, -1});
  };
  const bool plain = tokens == length && (spec.window == 0 || length <= spec.window);
  std::optional<at::Tensor> mask;
  if (!plain) mask = CausalMask(tokens, length, spec.window, queries.options());
  if (mask && spec.sinks != kNoWeight) mask->select(1, 0).zero_();
  return at::scaled_dot_product_attention(grouped.permute({1, 2, 0, 3}), shared(keys), shared(values), mask,
                                          0, plain, spec.scale)
      .permute({2, 0, 1, 3});
}

// Flash attention needs no mask where there are more keys than queries, and takes heads that share their
// keys. But scaled_dot_product_attention() would align the first query with the first key, so it is called
// directly.
at::Tensor AttendInFlash(const at::Tensor& queries, const at::Tensor& state, const AttentionSpec& spec) {
  const auto results = at::_flash_attention_forward(
      queries.unsqueeze(0), state.select(1, 0).unsqueeze(0), state.select(1, 1).unsqueeze(0), {}, {},
      queries.size(0), state.size(0), /*dropout_p=*/0, /*is_causal=*/true, /*return_debug_mask=*/false,
      spec.scale,
      /*window_size_left=*/spec.window - 1, /*window_size_right=*/0);
  return std::get<0>(results).squeeze(0).unflatten(1, {spec.kv_heads, -1});
}

// The fused kernels have no sinks. So each head gets another column, which is the sink in the queries and 0
// in the keys, and the state gets a token before its first, which has only a 1 in that column of its key.
at::Tensor AttendWithSinks(const at::Tensor& queries, const at::Tensor& state, const at::Tensor& sinks,
                           const AttentionSpec& spec) {
  const int64_t column = queries.size(2);
  const at::Tensor asking = at::constant_pad_nd(queries, {0, kSinkColumns});
  asking.select(2, column).copy_(sinks.to(asking.scalar_type()).div(spec.scale));
  const at::Tensor seen = at::constant_pad_nd(state, {0, kSinkColumns, 0, 0, 0, 0, 1, 0});
  seen[0][0].select(1, column).fill_(1);
  return AttendCausally(asking, seen, spec);
}

}  // namespace

at::Tensor AtenAttention::Rotated(const at::Tensor& heads, const AttentionSpec& spec) {
  const int64_t run = KvLayout{spec.kv_heads, spec.head_size}.rotated_run();
  at::Tensor& rotation = rotations_[run];
  if (!rotation.defined()) rotation = HadamardMatrix(run, step_.device());
  return heads.to(at::kFloat).reshape({-1, run}).mm(rotation).view(heads.sizes());
}

void AtenAttention::WriteTokens(const at::Tensor& keys, const at::Tensor& values, const AttentionSpec& spec,
                                const at::Tensor& added) {
  const auto by_head = [&](const at::Tensor& x) { return x.unflatten(1, {spec.kv_heads, -1}); };
  const at::Tensor elements = added.narrow(3, 0, spec.head_size);
  if (added.scalar_type() != at::kChar) {
    elements.select(1, 0).copy_(by_head(keys));
    elements.select(1, 1).copy_(by_head(values));
    return;
  }
  const at::Tensor rotated = Rotated(at::stack({by_head(keys), by_head(values)}, 1), spec);
  const at::Tensor scales = ScalesOf(added, spec);
  scales.copy_(rotated.abs().amax(3, true).div_(kKvLevels).clamp_min_(kLeastKvScale));
  elements.copy_(rotated.div_(scales.to(at::kFloat)).round_());
}

at::Tensor AtenAttention::Heads(const at::Tensor& x, const AttentionSpec& spec) const {
  const at::Tensor heads = x.unflatten(1, {-1, spec.head_size}).to(type_);
  const int64_t padding = PaddedHeadSize(spec) - spec.head_size;
  return padding == 0 ? heads : at::constant_pad_nd(heads, {0, padding});
}

at::Tensor AtenAttention::SlabOf(const SequenceState& state, const AttentionSpec& spec, int64_t block) const {
  const StateBlock& resident = state.BlockOf(spec.layer, block);
  return ViewOf(resident.on_gpu(), step_.device(), SlabOffset(state.layout(), spec.layer),
                {kBlockTokens, 2, spec.kv_heads, HeadElements(state, spec)}, ElementTypeOf(state));
}

at::Tensor AtenAttention::GatherState(SequenceState& state, const AttentionSpec& spec, int64_t first) {
  const int64_t end = CeilDiv(state.size(), kBlockTokens);
  const at::Tensor gathered =
      at::empty({(end - first) * kBlockTokens, 2, spec.kv_heads, HeadElements(state, spec)},
                at::TensorOptions(step_.device()).dtype(ElementTypeOf(state)));
  for (int64_t begin = first, next = first; begin < end; begin = next) {
    const bool resident = state.BlockOf(spec.layer, begin).resident();
    while (next < end && state.BlockOf(spec.layer, next).resident() == resident) ++next;
    at::Tensor run = gathered.narrow(0, (begin - first) * kBlockTokens, (next - begin) * kBlockTokens);
    if (!resident) {
      transfers_.Bring(state, spec.layer, begin, next, DataOf(run));
      continue;
    }
    std::vector<at::Tensor> slabs;
    for (int64_t i = begin; i < next; ++i) slabs.push_back(SlabOf(state, spec, i));
    at::cat_out(run, slabs);
  }
  return gathered;
}

void AtenAttention::StoreState(SequenceState& state, const AttentionSpec& spec, int64_t first,
                               int64_t changed, const at::Tensor& gathered) {
  for (int64_t i = changed; i < CeilDiv(state.size(), kBlockTokens); ++i) {
    const at::Tensor slab = gathered.narrow(0, (i - first) * kBlockTokens, kBlockTokens);
    if (state.BlockOf(spec.layer, i).resident()) {
      SlabOf(state, spec, i).copy_(slab);
    } else {
      transfers_.Return(state, spec.layer, i, DataOf(slab));
    }
  }
}

// All of a batch's sequences attend at once, each seeing only its own tokens that are attended to.
at::Tensor AtenAttention::AttendWithinSegments(const AttentionOperands& operands, const AttentionSpec& spec) {
  const at::Tensor queries = Heads(operands.queries, spec);
  const bool whole = batch_.segments.size() == 1 && std::ranges::count(batch_.segments[0].attended, 0) == 0 &&
                     spec.window == 0 && !spec.bias;
  at::Tensor& mask = encoder_masks_[spec.window];
  if (!whole && !mask.defined()) {
    mask = SegmentMask(batch_, spec.causal, spec.window, queries.options());
    if (spec.bias) mask = BiasOfScores(spec, operands.bias.to(type_), queries.size(0)).add_(mask);
    mask = mask.narrow(-1, 0, queries.size(0));
  }
  // Each head of the keys serves a group of the queries' heads.
  const at::Tensor grouped = queries.unflatten(1, {spec.kv_heads, -1}).permute({1, 2, 0, 3});
  const auto shared = [&](const at::Tensor& x) {
    return Heads(x, spec).transpose(0, 1).unsqueeze(1).expand({-1, grouped.size(1), -1, -1});
  };
  return at::scaled_dot_product_attention(grouped, shared(operands.keys), shared(operands.values),
                                          whole ? std::nullopt : std::optional(mask), 0, whole && spec.causal,
                                          spec.scale)
      .permute({2, 0, 1, 3});
}

at::Tensor AtenAttention::AttendOverState(const at::Tensor& queries, const at::Tensor& seen,
                                          const at::Tensor& sinks, const AttentionSpec& spec) const {
  constexpr int64_t kLargestFlashHead = 256;
  if (sinks.defined()) return AttendWithSinks(queries, seen, sinks, spec);
  const bool flash = step_.trusted().flash && type_ != at::kFloat && queries.size(2) <= kLargestFlashHead;
  return flash ? AttendInFlash(queries.contiguous(), seen, spec) : AttendCausally(queries, seen, spec);
}

// A long step attends kStepTokens at a time, and so has the bits of short ones.
at::Tensor AtenAttention::RunSegment(const Segment& segment, const AttentionOperands& operands,
                                     const AttentionSpec& spec) {
  SequenceState& state = *segment.state;
  const bool rotates = state.layout().kv_dtype() == KvType::kInt8;
  const auto first_seen = [&](int64_t position) {
    return spec.window == 0 ? 0 : std::max<int64_t>(position + 1 - spec.window, 0);
  };
  const int64_t start = state.size() - segment.count;
  const int64_t first_block = first_seen(start) / kBlockTokens;
  const at::Tensor gathered = GatherState(state, spec, first_block);
  const auto between = [&](int64_t begin, int64_t end) {
    return gathered.narrow(0, begin - first_block * kBlockTokens, end - begin);
  };

  std::vector<at::Tensor> results;
  for (int64_t begin = start; begin < state.size(); begin += kStepTokens) {
    const int64_t end = std::min(begin + kStepTokens, state.size());
    const auto own = [&](const at::Tensor& x) {
      return x.narrow(0, segment.first_row + begin - start, end - begin);
    };
    if (!spec.borrows_cache) WriteTokens(own(operands.keys), own(operands.values), spec, between(begin, end));
    const at::Tensor asking =
        Heads(rotates ? Rotated(own(operands.queries), spec) : own(operands.queries), spec);
    const at::Tensor seen = Widened(between(first_seen(begin), end), spec, type_);
    const at::Tensor mixed = Unpadded(AttendOverState(asking, seen, operands.sinks, spec), spec);
    results.push_back(rotates ? Rotated(mixed, spec).to(type_) : mixed);
  }
  if (!spec.borrows_cache) StoreState(state, spec, first_block, start / kBlockTokens, gathered);
  return results.size() == 1 ? results[0] : at::cat(results);
}

at::Tensor AtenAttention::Run(const AttentionOperands& operands, const AttentionSpec& spec) {
  if (batch_.segments.front().state == nullptr) return Unpadded(AttendWithinSegments(operands, spec), spec);
  std::vector<at::Tensor> results;
  results.reserve(batch_.segments.size());
  for (const Segment& segment : batch_.segments) results.push_back(RunSegment(segment, operands, spec));
  return results.size() == 1 ? results[0] : at::cat(results);
}

}  // namespace ballast
