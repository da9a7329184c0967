#include "core/nn/self_attention.h"

#include <array>

#include "core/nn/ops.h"

namespace ballast {
namespace {

// The queries, the keys and the values, of which only the last have had their norm.
std::array<Activation, 3> Project(Ops& ops, const SelfAttention& attention, const Activation& x) {
  const std::vector<LinearSpec>& projections = attention.projections;
  const Activation first = ops.Linear(x, projections[0]);
  if (attention.spec.borrows_cache) return {first, {}, {}};
  if (projections.size() == 1) {
    const int64_t query = attention.spec.heads * attention.spec.head_size;
    const int64_t kv = attention.spec.kv_heads * attention.spec.head_size;
    return {first.Columns(0, query), first.Columns(query, kv), first.Columns(query + kv, kv)};
  }
  const Activation keys = ops.Linear(x, projections[1]);
  if (projections.size() == 2) return {first, keys, ops.Normalize(keys, attention.value_norm.value())};
  const Activation values = ops.Linear(x, projections[2]);
  if (attention.value_norm) ops.NormalizeInPlace(values, *attention.value_norm);
  return {first, keys, values};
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
  if (query_norm) ops.NormalizeInPlace(queries, *query_norm);
  if (key_norm) ops.NormalizeInPlace(keys, *key_norm);
  if (rotary) {
    ops.Rotate(queries, query_rotary ? *query_rotary : *rotary);
    if (!spec.borrows_cache) ops.Rotate(keys, *rotary);
  }
  Activation mixed = ops.Attend(queries, keys, values, spec);
  if (!gated) return mixed;
  ops.Activate(gates, ActivationFunction::kSigmoid, &mixed);
  return gates;
}

StateSpec SelfAttention::state() const {
  if (spec.borrows_cache) return {};
  return KvSpec{spec.kv_heads, spec.head_size, spec.window};
}

}  // namespace ballast
