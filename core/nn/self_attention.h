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
  StateSpec state() const override;

  AttentionSpec spec;
  // Those of the queries, the keys and the values, or one whose outputs are all three side by side. With only
  // the first two, the values are the keys' projection under `value_norm`. A borrowed cache needs only the
  // first.
  std::vector<LinearSpec> projections;
  // The queries' projection follows each head with a gate for it, whose sigmoid multiplies that head's
  // result.
  bool gated = false;
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  std::optional<NormSpec> value_norm;
  std::shared_ptr<const RotarySpec> rotary;        // Null without RoPE.
  std::shared_ptr<const RotarySpec> query_rotary;  // Null unless the queries' differs from that.
  LinearSpec output_projection;
};

}  // namespace ballast
