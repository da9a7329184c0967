#include "core/nn/forward.h"

namespace ballast {
namespace {

Activation ModernBertAttention(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const Activation all = context.Linear(x, block.query_key_value);
  const int64_t width = block.query_key_value.inputs;
  context.Rotate(all.Columns(0, 2 * width), block.rotary);
  return context.Attend(all.Columns(0, width), all.Columns(width, width), all.Columns(2 * width, width),
                        layer);
}

}  // namespace

// The embeddings' norm stands in for the first layer's. One product gives the inner layer and its gate.
void RunModernBertBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  context.AddLinear(
      x,
      ModernBertAttention(context, block, layer, layer == 0 ? x : context.Normalize(x, block.attention_norm)),
      block.attention_output);
  const Activation both = context.Linear(context.Normalize(x, block.mlp_norm), block.up);
  const Activation inner = both.Columns(0, block.down.inputs);
  const Activation gate = both.Columns(block.down.inputs, block.down.inputs);
  context.Activate(inner, context.network().activation, &gate);
  context.AddLinear(x, inner, block.down);
}

}  // namespace ballast
