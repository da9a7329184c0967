#include "core/nn/forward.h"

namespace ballast {
namespace {

auto BlockOf(Family family) {
  switch (family) {
    case Family::kLlama:
      return RunLlamaBlock;
    case Family::kGpt2:
      return RunGpt2Block;
    case Family::kModernBert:
      return RunModernBertBlock;
    case Family::kMamba:
      return RunMambaBlock;
    case Family::kMamba2:
      return RunMamba2Block;
    case Family::kBert:
      break;
  }
  return RunBertBlock;
}

Activation Pool(Ops& context, const ClassifierSpec& classifier, const Activation& states) {
  if (classifier.pooling == ClassifierSpec::Pooling::kMean) return context.Average(states);
  const Batch& batch = context.batch();
  std::vector<int32_t> rows;
  for (const Segment& segment : batch.segments) {
    int64_t at = classifier.pooling == ClassifierSpec::Pooling::kLast ? segment.count - 1 : 0;
    while (at > 0 &&
           (segment.attended[at] == 0 || batch.ids[segment.first_row + at] == classifier.skipped_id))
      --at;
    rows.push_back(static_cast<int32_t>(segment.first_row + at));
  }
  return context.Select(states, rows);
}

Activation Classify(Ops& context, const ClassifierSpec& classifier, const Activation& states) {
  Activation x = Pool(context, classifier, states);
  if (classifier.dense.weight != kNoWeight) {
    x = context.Linear(x, classifier.dense);
    context.Activate(x, classifier.activation, nullptr);
  }
  if (classifier.norm.weight != kNoWeight) context.NormalizeInPlace(x, classifier.norm);
  return context.Linear(x, classifier.scores);
}

}  // namespace

void AddBranch(Ops& context, const Activation& sum, const Activation& x, const LinearSpec& linear,
               const NormSpec& norm) {
  if (norm.weight == kNoWeight) {
    context.AddLinear(sum, x, linear);
    return;
  }
  const Activation branch = context.Linear(x, linear);
  context.NormalizeInPlace(branch, norm);
  context.Add(sum, branch);
}

void AddMlp(Ops& context, const BlockSpec& block, const Activation& x, const Activation& sum) {
  const bool gated = block.gate.weight != kNoWeight;
  const Activation inner = context.Linear(x, gated ? block.gate : block.up);
  if (gated) {
    const Activation up = context.Linear(x, block.up);
    context.Activate(inner, context.network().activation, &up);
  } else {
    context.Activate(inner, context.network().activation, nullptr);
  }
  AddBranch(context, sum, inner, block.down, block.mlp_output_norm);
}

Activation Embed(Ops& context, const Network& network) {
  const Batch& batch = context.batch();
  Activation x = context.Gather(network.token_table, batch.ids);
  if (network.type_table != kNoWeight) context.Add(x, context.Gather(network.type_table, batch.types));
  if (network.position_table != kNoWeight)
    context.Add(x, context.Gather(network.position_table, batch.positions));
  if (network.embedding_norm.weight != kNoWeight) context.NormalizeInPlace(x, network.embedding_norm);
  return x;
}

void RunBlock(Ops& context, int64_t layer, const Activation& x) {
  BlockOf(context.network().family)(context, context.network().blocks[layer], layer, x);
}

ForwardResult Forward(Ops& context, const Network& network) {
  Activation x = Embed(context, network);
  for (int64_t layer = 0; layer < std::ssize(network.blocks); ++layer) RunBlock(context, layer, x);
  if (!network.generates()) {
    if (network.final_norm.weight != kNoWeight) context.NormalizeInPlace(x, network.final_norm);
    return {x, network.task == Task::kClassify ? Classify(context, network.classifier, x) : Activation()};
  }
  if (context.batch().logit_rows.empty()) return {};
  x = context.Select(x, context.batch().logit_rows);
  context.NormalizeInPlace(x, network.final_norm);
  return {context.Linear(x, network.head)};
}

}  // namespace ballast
