#include "core/nn/self_attention.h"

#include <array>

#include "core/nn/ops.h"

namespace ballast {
namespace {

// The queries, the keys and the values, of which only the last have had their norm.
std::array<Activation, 3> Project(Ops& ops, const SelfAttention& attention, const Activation& x) {
  const std::vector<LinearSpec>& projections = attention.projections;
  if (attention.spec.borrows_cache) return {ops.Linear(x, projections[0]), {}, {}};
  const std::vector<Activation> all = ops.Linears(x, projections);
  if (all.size() == 1) {
    const int64_t query = attention.spec.heads * attention.spec.head_size;
    const int64_t kv = attention.spec.kv_heads * attention.spec.head_size;
    return {all[0].Columns(0, query), all[0].Columns(query, kv), all[0].Columns(query + kv, kv)};
  }
  if (all.size() == 2) return {all[0], all[1], ops.Normalize(all[1], attention.value_norm.value())};
  if (attention.value_norm) ops.NormalizeInPlace(all[2], *attention.value_norm);
  return {all[0], all[1], all[2]};
}

}  // namespace

Activation SelfAttention::Run(Ops& ops, Activation x) const {
  auto [queries, keys, values] = Project(ops, *this, x);
  x = {};
  Activation gates;
  if (gated) {
    const int64_t width = spec.heads * spec.head_size;
    const Activation both = ops.Deinterleave(queries, std::array{spec.head_size, spec.head_size});
    queries = both.Columns(0, width);
    gates = both.Columns(width, width);
  }
  const HeadsSpec heads{.query_norm = query_norm ? &*query_norm : nullptr,
                        .key_norm = key_norm ? &*key_norm : nullptr,
                        .query_rotary = rotary && query_rotary ? query_rotary.get() : rotary.get(),
                        .key_rotary = spec.borrows_cache ? nullptr : rotary.get()};
  Activation mixed = ops.PrepareAndAttend(queries, keys, values, heads, spec);
  if (!gated) return mixed;
  ops.Activate(gates, ActivationFunction::kSigmoid, &mixed);
  return gates;
}

StateSpec SelfAttention::state() const {
  if (spec.borrows_cache) return {};
  return KvSpec{spec.kv_heads, spec.head_size, spec.window};
}

}  // namespace ballast
