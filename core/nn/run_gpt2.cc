#include "core/nn/forward.h"

namespace ballast {
namespace {

Activation Gpt2Attention(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const Activation all = context.Linear(x, block.query_key_value);
  const int64_t width = block.query_key_value.inputs;
  return context.Attend(all.Columns(0, width), all.Columns(width, width), all.Columns(2 * width, width),
                        layer);
}

}  // namespace

void RunGpt2Block(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  context.AddLinear(x, Gpt2Attention(context, block, layer, context.Normalize(x, block.attention_norm)),
                    block.attention_output);
  AddMlp(context, block, context.Normalize(x, block.mlp_norm), x);
}

}  // namespace ballast
