#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/catalog/model_description.h"
#include "core/weights/placed_weights.h"

namespace ballast {

// An exported program's weights, with a place for each reading of a large one. For TorchScript, which holds
// its own, it only counts them.
class ProgramWeights final : public PlacedWeights {
 public:
  // The description outlives it.
  ProgramWeights(const std::string& model, const ModelDescription& description, MemoryManager& memory,
                 Pager& pager, std::shared_ptr<Gpu> gpu);

  void Attach(const std::string& model, double offload) override;
  // Each large weight stands for a layer.
  std::vector<LayerResidency> LocateLayers() const override;

  // Where a small storage is, on the device that it runs on.
  std::byte* SmallData(int32_t storage) const;
  // For the host. It is pinned whole, whatever its size.
  PinnedRows PinRows(int32_t use, int64_t first, int64_t count);
  std::span<const DeviceWeights::Slice> GpuSlices(int32_t use) const {
    return on_gpu_->SlicesOf(*places_[use]);
  }
  // Of a lookup, on any device.
  void ReadRow(int32_t use, int64_t row, std::byte* out);

 private:
  void CopySmall(MemoryManager& memory);

  const Program* program_;
  std::vector<int64_t> small_offsets_;         // For each storage.
  std::vector<std::optional<size_t>> places_;  // For each use: its extent, or its matrix on the GPU.
};

}  // namespace ballast
