#pragma once

#include "core/plan/plan.h"
#include "core/tensor/stage_context.h"

namespace ballast {

// Runs a batch through every stage. An encoder gives each token's last hidden state; a generator gives the
// logits of the batch's logit_rows.
Activation Forward(StageContext& context, const Plan& plan);

// One layer of each family, which updates `x` in place.
void RunLlamaBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunGpt2Block(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunBertBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMambaBlock(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMamba2Block(StageContext& context, const BlockSpec& block, int64_t layer, const Activation& x);

// sum += the block's feed-forward network on `x`, gated if the block has a gate.
void AddMlp(StageContext& context, const BlockSpec& block, const Activation& x, const Activation& sum);

}  // namespace ballast
