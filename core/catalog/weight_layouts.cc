#include "core/catalog/weight_layouts.h"

#include <span>
#include <string_view>
#include <utility>

#include "core/base/error.h"
#include "core/nn/experts.h"
#include "core/weights/adapter_slices.h"

namespace ballast {
namespace {

// Which of the `named` things never leave. A message gives the name of the one at `example`.
template <typename Named>
std::vector<bool> FindStaying(const std::vector<Named>& named, const ModelOptions& options, size_t example) {
  std::vector<bool> stays(named.size(), options.pinned);
  for (const std::string& pattern : options.resident) {
    bool matched = false;
    for (size_t i = 0; i < named.size(); ++i) {
      if (MatchesWeight(pattern, named[i].name)) stays[i] = matched = true;
    }
    if (!matched) {
      FailArgument("option 'resident': {} matches no weight; their names are like {}", Quoted(pattern),
                   Quoted(named.empty() ? "" : named[example].name));
    }
  }
  return stays;
}

ReadMode ReadingOf(const WeightSpec& spec, const StoredTensor& tensor, bool on_gpu) {
  if (spec.widened()) return ReadMode::kVector;
  if (spec.use == WeightUse::kExperts) return ReadMode::kByExpert;
  const bool small = CopiedBytes(spec, tensor) > 0;
  if (spec.use == WeightUse::kTable) return small ? ReadMode::kCopied : ReadMode::kByRow;
  return small && !on_gpu ? ReadMode::kCopied : ReadMode::kStreamed;
}

void RequireShortOrders(const WeightSpec& spec, const StoredTensor& tensor) {
  for (const Reordering& order : {tensor.line_order, tensor.column_order}) {
    if (order.empty() || order.major * order.minor <= Reordering::kMostRuns) continue;
    FailFile("tensor '{}' is stored in another order, in groups of {}; at most {} are supported", spec.name,
             order.major * order.minor, Reordering::kMostRuns);
  }
}

void LayOutNetwork(const ModelDescription& description, bool on_gpu, WeightLayout& layout) {
  const Network& network = description.network();
  const std::vector<bool> stays = FindStaying(network.weights, description.options, network.typical_matrix());
  layout.weights.reserve(network.weights.size());
  for (WeightId id = 0; id < std::ssize(network.weights); ++id) {
    const WeightSpec& spec = network.weights[id];
    const StoredTensor& tensor = *description.as_network().served[id];
    layout.weights.push_back(
        {.matrix = spec.use == WeightUse::kExperts ? tensor.AsStack() : tensor.AsMatrix(),
         .reading = ReadingOf(spec, tensor, on_gpu),
         .use = spec.use,
         .stays = stays[id],
         .row_scale = id == network.token_table ? network.embedding_scale : 1,
         .prepared = tensor.prepared});
    RequireShortOrders(spec, tensor);
  }

  for (const Layer& layer : network.layers) {
    std::vector<WeightId>& ids = layout.layers.emplace_back();
    for (const LinearSpec& linear : layer.Linears()) ids.push_back(linear.weight);
    const ExpertsSpec* spec = layer.experts();
    if (spec == nullptr) continue;
    layout.mixtures.push_back({std::ssize(layout.layers) - 1, spec->up.weight, spec->down.weight});
    // An expert's two matrices share a slot, so they stay together.
    layout.weights[spec->up.weight].stays = stays[spec->up.weight] || stays[spec->down.weight];
    layout.weights[spec->down.weight].stays = layout.weights[spec->up.weight].stays;
  }
  if (network.generates()) layout.layers.push_back({network.head.weight});
  layout.experts = description.as_network().experts;
  layout.head = network.head.weight;
  layout.matrix_dtype = description.matrix_dtype();
  layout.gpu_dtype = description.gpu_dtype();
}

// Each large weight that is paged stands for a layer.
void LayOutProgram(const Program& program, const ModelOptions& options, bool on_gpu, WeightLayout& layout) {
  // Of tied weights, the graph uses only one name.
  const std::vector<bool> named = FindStaying(program.weights, options, 0);
  std::vector<bool> storage_stays(program.storages.size());
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i]) storage_stays[program.weights[i].storage] = true;
  }

  const Encoding& bytes = Encoding::Opaque();
  layout.weights.reserve(program.uses.size() + program.storages.size());
  for (const auto& use : program.uses) {
    const bool stays = storage_stays[program.weights[use.weight].storage];
    const bool looked_up = program.nodes[use.node].kind == Node::Kind::kLookup && use.by_rows;
    if (!looked_up || (stays && !on_gpu))
      layout.layers.push_back({static_cast<WeightId>(layout.weights.size())});
    layout.weights.push_back({.matrix = Matrix::At(program.file, use.offset, bytes, use.rows, use.row_bytes),
                              .reading = looked_up ? ReadMode::kByRow : ReadMode::kStreamed,
                              .stays = stays});
  }
  // A large storage is read through its uses, so its own entry is empty.
  for (const ProgramStorage& storage : program.storages) {
    layout.weights.push_back(
        {.matrix =
             storage.small() ? Matrix::At(program.file, storage.offset, bytes, storage.bytes, 1) : Matrix(),
         .reading = ReadMode::kCopiedToDevice});
  }
}

// Even small factors are paged, since they lie side by side. Reading them ahead would displace what the base
// has asked for. The whole adapter stands for one layer.
void LayOutAdapter(const Adapter& adapter, const ModelOptions& options, WeightLayout& layout) {
  const std::vector<bool> stays = FindStaying(adapter.modules, options, 0);
  std::vector<WeightId>& ids = layout.layers.emplace_back();
  layout.weights.reserve(2 * adapter.modules.size());
  for (size_t i = 0; i < adapter.modules.size(); ++i) {
    for (const AdapterModule::Factor& factor : {adapter.modules[i].down, adapter.modules[i].up}) {
      ids.push_back(static_cast<WeightId>(layout.weights.size()));
      layout.weights.push_back(
          {.matrix = Matrix::At(layout.files[0], factor.offset, Encoding::Of(factor.dtype), factor.outputs,
                                factor.inputs),
           .reading = ReadMode::kOnDemand,
           .stays = stays[i],
           .slice_bytes = kAdapterSliceBytes});
    }
  }
}

}  // namespace

WeightLayout LayOutWeights(const std::string& model, const ModelDescription& description, bool on_gpu) {
  WeightLayout layout{.model = model, .files = description.files, .offload = description.options.offload};
  if (const Adapter* adapter = description.adapter()) {
    LayOutAdapter(*adapter, description.options, layout);
  } else if (const Program* program = description.program()) {
    LayOutProgram(*program, description.options, on_gpu, layout);
  } else if (description.script() != nullptr) {
    layout.held_elsewhere = description.weight_bytes;
  } else {
    LayOutNetwork(description, on_gpu, layout);
  }
  return layout;
}

std::vector<AdapterFactors> FactorsOf(const Adapter& adapter) {
  std::vector<AdapterFactors> factors;
  factors.reserve(adapter.modules.size());
  for (const AdapterModule& module : adapter.modules) {
    const auto down = static_cast<WeightId>(2 * factors.size());
    factors.push_back({.down = {.weight = down, .inputs = module.down.inputs, .outputs = module.down.outputs},
                       .up = {.weight = down + 1, .inputs = module.up.inputs, .outputs = module.up.outputs},
                       .scale = module.scale});
  }
  return factors;
}

}  // namespace ballast
