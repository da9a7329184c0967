#include "core/models/forward.h"

namespace ballast {
namespace {

Activation Embed(StageContext& context, const Plan& plan) {
  const Batch& batch = context.batch();
  Activation x = context.Gather(plan.token_table, batch.ids);
  if (plan.type_table != kNoWeight) context.Add(x, context.Gather(plan.type_table, batch.types));
  if (plan.position_table != kNoWeight) context.Add(x, context.Gather(plan.position_table, batch.positions));
  if (plan.embedding_norm.weight != kNoWeight) context.NormalizeInPlace(x, plan.embedding_norm);
  return x;
}

auto BlockOf(Family family) {
  switch (family) {
    case Family::kLlama:
      return RunLlamaBlock;
    case Family::kGpt2:
      return RunGpt2Block;
    case Family::kMamba:
      return RunMambaBlock;
    case Family::kMamba2:
      return RunMamba2Block;
    case Family::kBert:
      break;
  }
  return RunBertBlock;
}

}  // namespace

void AddMlp(StageContext& context, const BlockSpec& block, const Activation& x, const Activation& sum) {
  const bool gated = block.gate.weight != kNoWeight;
  const Activation inner = context.Linear(x, gated ? block.gate : block.up);
  if (gated) {
    const Activation up = context.Linear(x, block.up);
    context.Activate(inner, &up);
  } else {
    context.Activate(inner, nullptr);
  }
  context.AddLinear(sum, inner, block.down);
}

Activation Forward(StageContext& context, const Plan& plan) {
  Activation x = Embed(context, plan);
  for (int64_t layer = 0; layer < std::ssize(plan.blocks); ++layer) {
    BlockOf(plan.family)(context, plan.blocks[layer], layer, x);
  }
  if (!plan.generates()) return x;
  if (context.batch().logit_rows.empty()) return {};
  x = context.Select(x, context.batch().logit_rows);
  context.NormalizeInPlace(x, plan.final_norm);
  return context.Linear(x, plan.head);
}

}  // namespace ballast
