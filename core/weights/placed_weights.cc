#include "core/weights/placed_weights.h"

#include "core/base/error.h"

namespace ballast {

void PlacedWeights::Verify() const {
  paged_->Verify();
  for (const auto& file : files_) {
    if (file->Changed()) file->FailChanged();
  }
}

std::vector<bool> PlacedWeights::FindStaying(std::span<const std::string_view> names,
                                             const ModelOptions& options, std::string_view example) {
  std::vector<bool> stays(names.size(), options.pinned);
  for (const std::string& pattern : options.resident) {
    bool matched = false;
    for (size_t i = 0; i < names.size(); ++i) {
      if (MatchesWeight(pattern, std::string(names[i]))) stays[i] = matched = true;
    }
    if (!matched)
      FailArgument("option 'resident': {} matches no weight; their names are like {}", Quoted(pattern),
                   Quoted(example));
  }
  return stays;
}

std::byte* PlacedWeights::AllocateCopies(int64_t bytes, MemoryManager& memory) {
  copies_charge_ = memory.Reserve(Purpose::kWeights, Lifetime::kModel, AnonymousBuffer::Footprint(bytes));
  copies_ = AnonymousBuffer(bytes);
  return copies_.data();
}

void PlacedWeights::PlaceOnGpu(const std::string& model, double offload, std::span<const std::byte> small) {
  on_gpu_ = std::make_unique<DeviceWeights>(gpu_->pager, model, std::exchange(gpu_matrices_, {}), offload,
                                            std::ssize(small));
  gpu()->Write(small, on_gpu_->vectors(), 0);
}

void PlacedWeights::Locate(size_t place, int64_t rows, int64_t row_bytes, LayerResidency& sum) const {
  sum.bytes += rows * row_bytes;
  if (!on_gpu_) {
    sum.in_ram += paged_->ResidentBytes(place, rows * row_bytes);
    return;
  }
  for (const DeviceWeights::Slice& slice : on_gpu_->SlicesOf(place)) {
    const DeviceId device = on_gpu_->PlaceOf(slice);
    if (device != kDisk) (device == kHost ? sum.in_ram : sum.on_gpu) += slice.rows * row_bytes;
  }
}

int64_t RowsInSlice(int64_t row_bytes) {
  constexpr int64_t kTileRows = 96;  // Whole tiles of the kernels.
  const int64_t rows = kSliceBytes / row_bytes;
  return rows > kTileRows ? rows - rows % kTileRows : rows;
}

}  // namespace ballast
