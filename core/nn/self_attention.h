#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/nn/layer.h"

namespace ballast {

// Multi-head attention, whose query heads may share keys and values.
struct SelfAttention final : Branch {
  Activation Run(Ops& ops, Activation x) const override;
  const LinearSpec& output() const override { return output_projection; }
  StateSpec state() const override { return KvSpec{spec.kv_heads, spec.head_size, spec.window}; }

  AttentionSpec spec;
  // Those of the queries, the keys and the values, or one whose outputs are all three side by side.
  std::vector<LinearSpec> projections;
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  std::shared_ptr<const RotarySpec> rotary;  // Null without RoPE.
  LinearSpec output_projection;
};

}  // namespace ballast
