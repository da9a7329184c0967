#include "core/catalog/adapter_weights.h"

#include "core/estimate/footprint.h"

namespace ballast {

AdapterWeights::AdapterWeights(const std::string& model, const ModelDescription& description,
                               const Adapter& adapter, Pager& pager)
    : PlacedWeights(description.files, nullptr), adapter_(adapter) {
  std::vector<std::string_view> names;
  names.reserve(adapter.modules.size());
  for (const AdapterModule& module : adapter.modules) names.push_back(module.name);
  const std::vector<bool> stays = FindStaying(names, description.options, names[0]);
  std::vector<Extent> extents;
  for (size_t i = 0; i < names.size(); ++i) {
    for (const AdapterModule::Factor& factor : {adapter.modules[i].down, adapter.modules[i].up})
      extents.push_back({files_[0], factor.offset, factor.outputs * factor.row_bytes(), stays[i]});
  }
  paged_ = std::make_unique<PagedWeights>(pager, model, extents, description.options.offload, 0);
}

std::vector<LayerResidency> AdapterWeights::LocateLayers() const {
  LayerResidency all;
  for (size_t extent = 0; const AdapterModule& module : adapter_.modules) {
    for (const AdapterModule::Factor& factor : {module.down, module.up})
      Locate(extent++, factor.outputs, factor.row_bytes(), all);
  }
  return {all};
}

void AdapterWeights::ForEachSlice(const AdapterModule& module, bool up,
                                  const std::function<void(int64_t, int64_t, const std::byte*)>& visit) {
  const AdapterModule::Factor& factor = up ? module.up : module.down;
  const size_t extent = 2 * (&module - adapter_.modules.data()) + (up ? 1 : 0);
  const int64_t at_once = std::max<int64_t>(kAdapterSliceBytes / factor.row_bytes(), 1);
  for (int64_t first = 0; first < factor.outputs; first += at_once) {
    const int64_t count = std::min(at_once, factor.outputs - first);
    visit(first, count,
          paged_->PinSlice(extent, first * factor.row_bytes(), count * factor.row_bytes(), false)->data());
  }
}

}  // namespace ballast
