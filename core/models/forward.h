#pragma once

#include "core/plan/plan.h"
#include "core/tensor/stage_context.h"

namespace ballast {

struct ForwardResult {
  Activation
      rows;  // An encoder's last hidden state for each token, or a generator's logits for the logit_rows.
  Activation scores;  // A classifier's logits for each segment.
};

// Runs a batch through every stage.
ForwardResult Forward(StageContext& context, const Plan& plan);

// Its first stages.
Activation Embed(StageContext& context, const Plan& plan);
void RunBlock(StageContext& context, int64_t layer, const Activation& x);

// One layer of each family, which updates `x` in place.
void RunLlamaBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunGpt2Block(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunBertBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunModernBertBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMambaBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMamba2Block(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);

// sum += linear(x), normalized if there is a `norm`.
void AddBranch(StageContext& context, const Activation& sum, const Activation& x, const LinearSpec& linear,
               const NormSpec& norm);
// sum += the block's feed-forward network on `x`, gated if the block has a gate.
void AddMlp(StageContext& context, const BlockSpec& block, const Activation& x, const Activation& sum);

}  // namespace ballast
