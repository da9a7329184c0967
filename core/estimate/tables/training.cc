#include "core/estimate/tables/training.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/catalog/exported/program_footprint.h"
#include "core/estimate/autograd_floats.h"

namespace ballast {
namespace {

// What the backward pass needs of the forward one.
struct Saved {
  int64_t all = 0;
  int64_t checkpointed = 0;  // Each layer's input, and one layer again.
};

Saved SavedByNetwork(const ModelDescription& model, int64_t tokens) {
  const Network& network = model.network();
  const auto bytes = [&](int64_t elements) {
    return SaturatingMul(tokens, elements * SizeOf(model.matrix_dtype()));
  };
  // The loss takes the log-probabilities in f32.
  const int64_t ends =
      bytes(3 * network.hidden) + (network.generates() ? SaturatingMul(tokens, 4 * network.vocabulary) : 0);
  const AutogradFloats saved(network);
  return {bytes(saved.all_layers) + ends,
          bytes((std::ssize(network.layers) - 1) * network.hidden + saved.largest_layer) + ends};
}

Saved SavedByProgram(const Program& program, const SymbolValues& symbols,
                     const std::vector<InventoryItem>& items) {
  const int64_t all = ProgramFootprint(program, symbols).all_tensors;
  std::set<std::string_view> layers;
  for (const InventoryItem& item : items) layers.insert(LayerOf(item.name));
  // Cut in the square root of their number, it keeps that many layers, and as many inputs.
  const double share = std::min(1.0, 2 / std::sqrt(static_cast<double>(std::max<size_t>(layers.size(), 1))));
  return {all, static_cast<int64_t>(static_cast<double>(all) * share)};
}

}  // namespace

void AddTraining(const ModelDescription& model, const ModelNeeds& needs,
                 const std::vector<InventoryItem>& items, int64_t lora_rank, v1::EstimateResponse& out) {
  const Saved saved = model.program() != nullptr ? SavedByProgram(*model.program(), needs.symbols, items)
                                                 : SavedByNetwork(model, needs.batch * needs.length);
  for (const bool lora : {false, true}) {
    const int64_t adapter = lora ? AdapterParameters(items, lora_rank) : 0;
    int64_t trainable = adapter;
    int64_t weights = model.weight_bytes + 4 * adapter;
    int64_t gradients = 4 * adapter;
    int64_t optimizer = 8 * adapter;
    for (const InventoryItem& item : items) {
      if (lora || !item.trainable) continue;
      trainable += item.elements;
      // A quantized weight cannot be trained as it is stored, so it is first made 16 bits.
      const int64_t bytes = item.packed ? 2 * item.elements : item.bytes;
      weights += bytes - item.bytes;
      gradients += bytes;
      // Two moments in f32, and an f32 copy of a narrower weight to add the small updates to.
      optimizer += item.elements * (bytes < 4 * item.elements ? 12 : 8);
    }
    for (const bool checkpointing : {false, true}) {
      v1::TrainingEstimate& row = *out.add_training();
      row.set_method(lora ? "lora" : "full");
      row.set_checkpointing(checkpointing);
      row.set_trainable_parameters(trainable);
      row.set_frozen_parameters(model.parameters + adapter - trainable);
      row.set_weight_bytes(weights);
      row.set_gradient_bytes(gradients);
      row.set_optimizer_bytes(optimizer);
      row.set_activation_bytes(checkpointing ? saved.checkpointed : saved.all);
      row.set_total_bytes(row.weight_bytes() + gradients + optimizer + row.activation_bytes());
    }
  }
}

}  // namespace ballast
