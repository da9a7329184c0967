#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/catalog/model_listing.h"
#include "core/formats/model_options.h"
#include "core/os/anonymous_buffer.h"
#include "core/weights/device_weights.h"
#include "core/weights/gpus.h"
#include "core/weights/paged_weights.h"

namespace ballast {

// Where any model's weights are: small ones copied into one buffer, since a few KiB of norms would otherwise
// hold a page each, and large ones paged, on the host or to a GPU. How they are read is a subclass's affair.
class PlacedWeights {
 public:
  virtual ~PlacedWeights() = default;

  // Null for the CPU.
  Accelerator* gpu() const { return gpu_ ? gpu_->device.get() : nullptr; }
  // Takes its place on its GPU, and puts its small weights there. It touches nothing there before. For the
  // scheduler's thread.
  virtual void Attach(const std::string& model, double offload) = 0;
  virtual std::vector<LayerResidency> LocateLayers() const = 0;

  DeviceWeights& on_gpu() { return *on_gpu_; }
  PagedWeights& paged() { return *paged_; }
  const PagedWeights& paged() const { return *paged_; }

  // These are of the device that it runs on.
  int64_t staying_bytes() const { return on_gpu_ ? on_gpu_->staying_bytes() : paged_->staying_bytes(); }
  void LoadStaying(Commitment commitment) {
    on_gpu_ ? on_gpu_->LoadStaying(std::move(commitment)) : paged_->LoadStaying(std::move(commitment));
  }
  void LoadShare() { on_gpu_ ? on_gpu_->LoadShare() : paged_->LoadShare(); }
  void Rest() { on_gpu_ ? on_gpu_->Rest() : paged_->Rest(); }
  void Release() { on_gpu_ ? on_gpu_->Release() : paged_->Release(); }

  // Once its GPU has refused memory.
  void ShedGpu() { gpu_->Shed(); }
  // In RAM and on a GPU together.
  int64_t ResidentBytes() const { return paged_->ResidentBytes() + (on_gpu_ ? on_gpu_->ResidentBytes() : 0); }
  int64_t copied_bytes() const { return copies_charge_.bytes(); }
  int64_t gpu_held_bytes() const { return on_gpu_ ? on_gpu_->held_bytes() : 0; }

  // Throws kFailedPrecondition if anything read so far may be wrong, because a file has changed.
  void Verify() const;

 protected:
  PlacedWeights(std::vector<std::shared_ptr<const File>> files, std::shared_ptr<Gpu> gpu)
      : files_(std::move(files)), gpu_(std::move(gpu)) {}

  // Which of the weights never leave. Throws kInvalidArgument, with the `example`, for a pattern that matches
  // none.
  static std::vector<bool> FindStaying(std::span<const std::string_view> names, const ModelOptions& options,
                                       std::string_view example);

  std::byte* AllocateCopies(int64_t bytes, MemoryManager& memory);
  // `small` becomes the GPU's vectors().
  void PlaceOnGpu(const std::string& model, double offload, std::span<const std::byte> small);
  // Adds where a large weight's bytes are to `sum`. `place` is its extent, or its number among the GPU's
  // matrices.
  void Locate(size_t place, int64_t rows, int64_t row_bytes, LayerResidency& sum) const;

  std::vector<std::shared_ptr<const File>> files_;
  Reservation copies_charge_;
  AnonymousBuffer copies_;
  std::unique_ptr<PagedWeights> paged_;
  std::shared_ptr<Gpu> gpu_;
  std::vector<DeviceMatrix> gpu_matrices_;  // Until Attach().
  std::unique_ptr<DeviceWeights> on_gpu_;
};

// Some whole rows of a matrix, in memory for as long as this lives.
struct PinnedRows {
  std::unique_ptr<const PagedWeights::Pin> pin;  // Null for a matrix that was copied.
  const std::byte* data = nullptr;
};

// How many rows make a slice. It depends on the matrix alone.
int64_t RowsInSlice(int64_t row_bytes);

}  // namespace ballast
