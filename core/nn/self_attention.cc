#include "core/nn/self_attention.h"

#include <array>

#include "core/nn/ops.h"

namespace ballast {
namespace {

// The queries, the keys and the values.
std::array<Activation, 3> Project(Ops& ops, const SelfAttention& attention, const Activation& x) {
  const std::vector<LinearSpec>& projections = attention.projections;
  if (projections.size() == 3)
    return {ops.Linear(x, projections[0]), ops.Linear(x, projections[1]), ops.Linear(x, projections[2])};
  const Activation all = ops.Linear(x, projections[0]);
  const int64_t query = attention.spec.heads * attention.spec.head_size;
  const int64_t kv = attention.spec.kv_heads * attention.spec.head_size;
  return {all.Columns(0, query), all.Columns(query, kv), all.Columns(query + kv, kv)};
}

}  // namespace

Activation SelfAttention::Run(Ops& ops, Activation x) const {
  const auto [queries, keys, values] = Project(ops, *this, x);
  x = {};
  if (query_norm) ops.NormalizeInPlace(queries, *query_norm);
  if (key_norm) ops.NormalizeInPlace(keys, *key_norm);
  if (rotary) {
    ops.Rotate(queries, *rotary);
    ops.Rotate(keys, *rotary);
  }
  return ops.Attend(queries, keys, values, spec);
}

}  // namespace ballast
