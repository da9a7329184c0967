#include "core/catalog/program_weights.h"

#include <algorithm>
#include <cstring>

namespace ballast {
namespace {

// Libraries choose their kernels by alignment, on a GPU up to this.
constexpr int64_t kProgramCopyAlignment = 256;

}  // namespace

ProgramWeights::ProgramWeights(const std::string& model, const ModelDescription& description,
                               MemoryManager& memory, Pager& pager, std::shared_ptr<Gpu> gpu)
    : PlacedWeights(description.files, std::move(gpu)),
      program_(description.program ? &*description.program : nullptr) {
  std::vector<Extent> extents;
  if (program_ == nullptr) {
    paged_ = std::make_unique<PagedWeights>(pager, model, extents, 0, description.weight_bytes);
    return;
  }
  std::vector<std::string_view> names;
  names.reserve(program_->weights.size());
  for (const ProgramWeight& weight : program_->weights) names.push_back(weight.name);
  const std::vector<bool> named = FindStaying(names, description.options, names.empty() ? "" : names[0]);
  // Of tied weights, the graph uses only one name.
  std::vector<bool> storage_stays(program_->storages.size());
  for (size_t i = 0; i < named.size(); ++i) {
    if (named[i]) storage_stays[program_->weights[i].storage] = true;
  }
  for (const WeightReading& use : program_->uses) {
    const bool stays = storage_stays[program_->weights[use.weight].storage];
    std::optional<size_t>& place = places_.emplace_back();
    if (program_->nodes[use.node].kind == Node::Kind::kLookup && use.by_rows && (gpu_ || !stays)) continue;
    place = gpu_ ? gpu_matrices_.size() : extents.size();
    if (gpu_) {
      gpu_matrices_.push_back({program_->file.get(), use.offset, use.rows, use.row_bytes, stays});
    } else {
      extents.push_back({program_->file, use.offset, use.bytes(), stays});
    }
  }
  CopySmall(memory);
  paged_ = std::make_unique<PagedWeights>(pager, model, extents, description.options.offload, copied_bytes());
}

void ProgramWeights::CopySmall(MemoryManager& memory) {
  int64_t total = 0;
  for (const ProgramStorage& storage : program_->storages) {
    small_offsets_.push_back(total);
    if (storage.small()) total += RoundUp(storage.bytes, kProgramCopyAlignment);
  }
  std::byte* copies = AllocateCopies(total + kProgramCopyAlignment, memory);
  for (size_t i = 0; i < small_offsets_.size(); ++i) {
    const ProgramStorage& storage = program_->storages[i];
    if (!storage.small()) continue;
    const PassingRead passing(*program_->file, storage.offset, storage.bytes);
    program_->file->Read(storage.offset, storage.bytes, copies + small_offsets_[i]);
  }
}

void ProgramWeights::Attach(const std::string& model, double offload) {
  PlaceOnGpu(model, offload, {copies_.data(), static_cast<size_t>(copies_.size())});
}

std::vector<LayerResidency> ProgramWeights::LocateLayers() const {
  std::vector<LayerResidency> layers;
  for (size_t i = 0; i < places_.size(); ++i) {
    if (places_[i])
      Locate(*places_[i], program_->uses[i].rows, program_->uses[i].row_bytes, layers.emplace_back());
  }
  return layers;
}

std::byte* ProgramWeights::SmallData(int32_t storage) const {
  return (on_gpu_ ? on_gpu_->vectors().data() : copies_.data()) + small_offsets_[storage];
}

PinnedRows ProgramWeights::PinRows(int32_t use, int64_t first, int64_t count) {
  const int64_t row_bytes = program_->uses[use].row_bytes;
  PinnedRows rows{.pin = paged_->PinSlice(*places_[use], first * row_bytes, count * row_bytes)};
  rows.data = rows.pin->data();
  return rows;
}

void ProgramWeights::ReadRow(int32_t use, int64_t row, std::byte* out) {
  const WeightReading& reading = program_->uses[use];
  if (places_[use] && !on_gpu_) {
    std::memcpy(out, PinRows(use, row, 1).data, reading.row_bytes);
  } else {
    program_->file->Read(reading.offset + row * reading.row_bytes, reading.row_bytes, out);
  }
}

}  // namespace ballast
