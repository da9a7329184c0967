#include "core/nn/forward.h"

namespace ballast {
namespace {

Activation LlamaAttention(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const Activation queries = context.Linear(x, block.query);
  const Activation keys = context.Linear(x, block.key);
  const Activation values = context.Linear(x, block.value);
  if (block.query_norm.weight != kNoWeight) {
    context.NormalizeInPlace(queries, block.query_norm);
    context.NormalizeInPlace(keys, block.key_norm);
  }
  context.Rotate(queries, block.rotary);
  context.Rotate(keys, block.rotary);
  return context.Attend(queries, keys, values, layer);
}

}  // namespace

void RunLlamaBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  AddBranch(context, x, LlamaAttention(context, block, layer, context.Normalize(x, block.attention_norm)),
            block.attention_output, block.attention_output_norm);
  AddMlp(context, block, context.Normalize(x, block.mlp_norm), x);
}

}  // namespace ballast
