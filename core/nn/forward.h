#pragma once

#include "core/nn/network.h"
#include "core/nn/ops.h"

namespace ballast {

struct ForwardResult {
  Activation
      rows;  // An encoder's last hidden state for each token, or a generator's logits for the logit_rows.
  Activation scores;  // A classifier's logits for each segment.
};

// Runs a batch through every stage.
ForwardResult Forward(Ops& context, const Network& network);

// Its first stages.
Activation Embed(Ops& context, const Network& network);
void RunBlock(Ops& context, int64_t layer, const Activation& x);

// One layer of each family, which updates `x` in place.
void RunLlamaBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunGpt2Block(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunBertBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunModernBertBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMambaBlock(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);
void RunMamba2Block(Ops& context, const BlockSpec& block, int64_t layer, const Activation& x);

// sum += linear(x), normalized if there is a `norm`.
void AddBranch(Ops& context, const Activation& sum, const Activation& x, const LinearSpec& linear,
               const NormSpec& norm);
// sum += the block's feed-forward network on `x`, gated if the block has a gate.
void AddMlp(Ops& context, const BlockSpec& block, const Activation& x, const Activation& sum);

}  // namespace ballast
