#include "core/estimate/tables/inventory.h"

#include <map>
#include <set>

#include "core/base/units.h"
#include "core/catalog/exported/operator_rules.h"
#include "core/nn/experts.h"

namespace ballast {
namespace {

std::vector<InventoryItem> OfNetwork(const ModelDescription& model) {
  std::map<WeightId, LinearSpec> linears;
  for (const LinearSpec& linear : model.network().LayerLinears()) linears[linear.weight] = linear;
  for (const Layer& layer : model.network().layers) {
    if (const ExpertsSpec* experts = layer.experts()) {
      linears[experts->up.weight] = experts->up;
      linears[experts->down.weight] = experts->down;
    }
  }
  const LinearSpec& head = model.network().head;
  std::vector<InventoryItem> items;
  std::set<const StoredTensor*> seen;
  for (WeightId id = 0; id < std::ssize(model.as_network().stored); ++id) {
    const StoredTensor& tensor = *model.as_network().stored[id];
    if (!seen.insert(&tensor).second) continue;
    // A table that is tied to the head counts as the head.
    const bool is_head = head.weight != kNoWeight && &tensor == model.as_network().stored[head.weight];
    const StoredTensor& served = *model.as_network().served[is_head ? head.weight : id];
    const WeightSpec& spec = model.network().weights[id];
    const bool is_stack = spec.use == WeightUse::kExperts;
    items.push_back({.name = spec.name,
                     .dtype = served.encoding->name,
                     .elements = ElementCount(tensor.shape),
                     .bytes = served.bytes,
                     .inputs = linears[id].inputs,
                     .outputs = linears[id].outputs,
                     .matrices = is_stack ? spec.shape[0] : 1,
                     .quantized = spec.quantizable,
                     .adapted = !is_stack,
                     .packed = served.encoding->blocks() != nullptr || served.encoding->planar() != nullptr});
    if (is_head && HeadQuantizationOf(model.network()) != Quantization::kNone)
      items.back().int8_head_bytes = QuantizedBytes(Quantization::kInt8, head.inputs, head.outputs);
  }
  return items;
}

std::vector<InventoryItem> OfProgram(const Program& program) {
  std::set<int32_t> multiplied;
  std::set<int32_t> looked_up;
  std::map<int32_t, size_t> first_use;
  for (const Node& node : program.nodes) {
    const std::string_view name = BaseName(node.target);
    for (const Operand& operand : node.operands) {
      Operand::ForEach<Operand::Weight>(operand, [&](Operand::Weight weight) {
        const int32_t storage = program.weights[weight.index].storage;
        first_use.try_emplace(storage, first_use.size());
        if (name == "embedding") looked_up.insert(storage);
        if (name == "linear" || name.ends_with("mm") || name == "matmul") multiplied.insert(storage);
      });
    }
  }
  std::vector<const ProgramWeight*> weights = DistinctWeights(program);
  for (const ProgramWeight* weight : weights) first_use.try_emplace(weight->storage, first_use.size());
  std::ranges::stable_sort(weights, {},
                           [&](const ProgramWeight* weight) { return first_use[weight->storage]; });
  std::vector<InventoryItem> items;
  for (const ProgramWeight* weight : weights) {
    const bool linear = weight->sizes.size() == 2 && multiplied.contains(weight->storage) &&
                        !looked_up.contains(weight->storage);
    items.push_back({weight->name, TraitsOf(weight->type).name, ElementCount(weight->sizes), weight->bytes(),
                     weight->parameter, weight->parameter && weight->trainable, linear ? weight->sizes[1] : 0,
                     linear ? weight->sizes[0] : 0});
  }
  return items;
}

}  // namespace

std::vector<InventoryItem> TakeInventory(const ModelDescription& model) {
  return model.program() != nullptr ? OfProgram(*model.program()) : OfNetwork(model);
}

std::string_view LayerOf(std::string_view weight) {
  for (size_t begin = 0, end = 0; (end = weight.find('.', begin)) != std::string_view::npos;
       begin = end + 1) {
    if (ParseInteger(weight.substr(begin, end - begin))) return weight.substr(0, end);
  }
  return weight.substr(0, weight.rfind('.'));
}

int64_t AdapterParameters(const std::vector<InventoryItem>& items, int64_t rank) {
  int64_t parameters = 0;
  for (const InventoryItem& item : items) {
    if (item.adapted) parameters += rank * (item.inputs + item.outputs);
  }
  return parameters;
}

}  // namespace ballast
