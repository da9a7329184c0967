#include "core/nn/forward.h"

namespace ballast {
namespace {

Activation BertAttention(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  const Activation queries = context.Linear(x, block.query);
  const Activation keys = context.Linear(x, block.key);
  return context.Attend(queries, keys, context.Linear(x, block.value), layer);
}

}  // namespace

// BERT normalizes after each addition, not before each branch.
void RunBertBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x) {
  context.AddLinear(x, BertAttention(context, block, layer, x), block.attention_output);
  context.NormalizeInPlace(x, block.attention_norm);
  AddMlp(context, block, x, x);
  context.NormalizeInPlace(x, block.mlp_norm);
}

}  // namespace ballast
