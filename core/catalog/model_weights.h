#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/catalog/model_description.h"
#include "core/weights/placed_weights.h"

namespace ballast {

// A network's weights. Tables are read by the row, and matrices a slice at a time.
class ModelWeights final : public PlacedWeights {
 public:
  // The description outlives it.
  ModelWeights(const std::string& model, const ModelDescription& description, MemoryManager& memory,
               Pager& pager, std::shared_ptr<Gpu> gpu);

  void Attach(const std::string& model, double offload) override;
  // A generator's head is the last.
  std::vector<LayerResidency> LocateLayers() const override;

  DType gpu_dtype() const { return description_.gpu_dtype(); }
  // A matrix's number among those of on_gpu(), or a vector's offset in its vectors(), as gpu_dtype().
  int64_t GpuPlaceOf(WeightId id) const { return weights_[id].gpu_place; }

  // Null for kNoWeight.
  const float* Vector(WeightId id) const;
  void ReadRow(WeightId table, int64_t row, float* out);

  MatrixFormat FormatOf(const LinearSpec& linear) const;
  // Whether a GPU multiplies by it only after ForEachPiece() has turned it into gpu_dtype().
  bool Expands(const MatrixFormat& format) const {
    return format.quantized() || format.dtype != description_.dtype;
  }
  int64_t RowsOf(WeightId matrix) const { return weights_[matrix].rows; }
  int64_t SliceRows(WeightId matrix) const { return RowsInSlice(weights_[matrix].row_bytes); }
  PinnedRows PinRows(WeightId matrix, int64_t first, int64_t count, bool read_ahead = true);

 private:
  struct Weight {
    const File* file = nullptr;
    int64_t offset = 0;
    int64_t rows = 0;
    int64_t row_bytes = 0;
    DType dtype = DType::kF32;
    Quantization quantization = Quantization::kNone;
    const std::byte* copy = nullptr;
    std::optional<size_t> extent;
    int64_t gpu_place = 0;
  };

  void CopySmall(MemoryManager& memory);

  const ModelDescription& description_;
  std::vector<Weight> weights_;
};

}  // namespace ballast
