#include "core/nn/network.h"

#include <fnmatch.h>

#include <algorithm>
#include <iterator>
#include <ranges>

#include "core/nn/ops.h"

namespace ballast {

Activation Network::Embed(Ops& ops) const {
  const Batch& batch = ops.batch();
  Activation x = ops.Gather(token_table, hidden, batch.ids);
  if (type_table != kNoWeight) ops.Add(x, ops.Gather(type_table, hidden, batch.types));
  if (position_table != kNoWeight) ops.Add(x, ops.Gather(position_table, hidden, batch.positions));
  if (embedding_norm) ops.NormalizeInPlace(x, *embedding_norm);
  return x;
}

// The head is linear, so its input is scaled, which is much narrower than the logits.
Activation Network::HeadInput(Ops& ops, const Activation& x) const {
  Activation chosen = ops.Select(x, ops.batch().logit_rows);
  if (final_norm) ops.NormalizeInPlace(chosen, *final_norm);
  if (logit_scale != 1) ops.Scale(chosen, logit_scale);
  return chosen;
}

ForwardResult Network::Forward(Ops& ops) const {
  Activation x = Embed(ops);
  for (const Layer& layer : layers) layer.Run(ops, x);
  ops.KeepLayerInputs({});
  if (!generates()) {
    if (final_norm) ops.NormalizeInPlace(x, *final_norm);
    return {x, labels() > 0 ? classifier.Run(ops, x) : Activation()};
  }
  if (ops.batch().logit_rows.empty()) return {};
  x = HeadInput(ops, x);
  const Activation logits = ops.Linear(x, head);
  if (logit_cap) {
    ops.Scale(logits, 1 / *logit_cap);
    ops.Activate(logits, ActivationFunction::kTanh, nullptr);
    ops.Scale(logits, *logit_cap);
  }
  return {logits};
}

StepShape Network::WorstStep(const StepSize& size, const StateLayout& layout) const {
  if (!generates()) return {.tokens = size.tokens};
  return {.tokens = size.tokens,
          .logit_rows = size.jobs + size.scored + size.drafted,
          .longest = size.longest,
          .staging_bytes = layout.staging_bytes(),
          .scored = size.scored,
          .drafted = size.drafted,
          .sequences = size.jobs};
}

std::vector<StateSpec> Network::StateSpecs() const {
  std::vector<StateSpec> specs;
  std::ranges::transform(layers, std::back_inserter(specs), &Layer::state);
  return specs;
}

bool Network::has_kv_cache() const {
  return std::ranges::any_of(
      layers, [](const Layer& layer) { return std::holds_alternative<KvSpec>(layer.state()); });
}

bool Network::needs_f32() const { return std::ranges::any_of(layers, &Layer::needs_f32); }

std::vector<LinearSpec> Network::LayerLinears() const {
  std::vector<LinearSpec> all;
  for (const Layer& layer : layers) std::ranges::copy(layer.Linears(), std::back_inserter(all));
  return all;
}

WeightId Network::typical_matrix() const {
  const std::vector<LinearSpec> linears = layers.front().Linears();
  return std::ranges::max(linears | std::views::reverse, {}, &LinearSpec::outputs).weight;
}

bool Network::Ignores(std::string_view tensor) const {
  const std::string name(tensor);
  return std::ranges::any_of(
      ignored, [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace ballast
