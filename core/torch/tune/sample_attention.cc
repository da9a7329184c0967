#include "core/torch/tune/sample_attention.h"

#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "core/estimate/tuning_room.h"

namespace ballast {

SampleAttention::SampleAttention(const AttentionSpec& spec, const at::Tensor& queries, const at::Tensor& keys,
                                 const at::Tensor& values)
    : spec_(spec),
      queries_(ByHead(queries)),
      keys_(ByHead(keys).squeeze(1).contiguous()),
      values_(ByHead(values).squeeze(1).contiguous()) {}

at::Tensor SampleAttention::ByHead(const at::Tensor& x) const {
  return x.unflatten(1, {spec_.kv_heads, -1, spec_.head_size}).permute({1, 2, 0, 3});
}

void SampleAttention::ForEachRun(const std::function<void(const Run&)>& visit) const {
  const int64_t tokens = keys_.size(1);
  for (int64_t first = 0; first < tokens; first += kTunedQueries) {
    const int64_t count = std::min(kTunedQueries, tokens - first);
    const int64_t first_key = spec_.window == 0 ? 0 : std::max<int64_t>(first + 1 - spec_.window, 0);
    const int64_t key_count = first + count - first_key;
    const auto hidden = [&] {
      return at::full({count, key_count}, -std::numeric_limits<float>::infinity(), keys_.options());
    };
    const at::Tensor mask = hidden().triu_(first - first_key + 1);
    if (spec_.window > 0) mask.add_(hidden().tril_(first - first_key - spec_.window));
    const at::Tensor queries = queries_.narrow(2, first, count).mul(spec_.scale).flatten(1, 2);
    const at::Tensor scores = at::bmm(queries, keys_.narrow(1, first_key, key_count).transpose(1, 2));
    scores.view({-1, count, key_count}).add_(mask);
    visit({first, count, first_key, key_count, queries, scores.softmax(2)});
  }
}

void SampleAttention::Forward(const at::Tensor& out) const {
  ForEachRun([&](const Run& run) {
    const at::Tensor mixed = at::bmm(run.weights, values_.narrow(1, run.first_key, run.key_count));
    ByHead(out).narrow(2, run.first, run.count).copy_(mixed.unflatten(1, {-1, run.count}));
  });
}

void SampleAttention::Backward(const at::Tensor& gradient, const at::Tensor& of_queries,
                               const at::Tensor& of_keys, const at::Tensor& of_values) const {
  ForEachRun([&](const Run& run) {
    const auto seen = [&](const at::Tensor& all) { return all.narrow(1, run.first_key, run.key_count); };
    const at::Tensor of_mixed = ByHead(gradient).narrow(2, run.first, run.count).flatten(1, 2);
    const at::Tensor of_scores = at::_softmax_backward_data(at::bmm(of_mixed, seen(values_).transpose(1, 2)),
                                                            run.weights, 2, at::kFloat);
    ByHead(of_queries)
        .narrow(2, run.first, run.count)
        .add_(at::bmm(of_scores, seen(keys_)).unflatten(1, {-1, run.count}), spec_.scale);
    seen(ByHead(of_keys).squeeze(1)).add_(at::bmm(of_scores.transpose(1, 2), run.queries));
    seen(ByHead(of_values).squeeze(1)).add_(at::bmm(run.weights.transpose(1, 2), of_mixed));
  });
}

}  // namespace ballast
