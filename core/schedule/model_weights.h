#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device/device_weights.h"
#include "core/device/gpus.h"
#include "core/formats/model_options.h"
#include "core/formats/safetensors.h"
#include "core/os/anonymous_buffer.h"
#include "core/paging/paged_weights.h"
#include "core/plan/plan.h"
#include "core/schedule/model_listing.h"

namespace ballast {

// Some whole rows of a matrix, in memory for as long as this lives.
struct PinnedRows {
  std::unique_ptr<const PagedWeights::Pin> pin;  // Null for a matrix that was copied.
  const std::byte* data = nullptr;
};

// A plan's weights bound to a checkpoint. Small ones are copied into one buffer, since a few KiB of norms
// would otherwise hold a page each; tables are read by the row; matrices are paged, on the host or to a GPU.
class ModelWeights {
 public:
  // Throws kFailedPrecondition unless the checkpoint has exactly the plan's weights. With a `gpu`, it touches
  // nothing there until Attach().
  ModelWeights(const std::string& model, const Plan& plan, const Checkpoint& checkpoint,
               const ModelOptions& options, MemoryManager& memory, Pager& pager, std::shared_ptr<Gpu> gpu);

  // Null for the CPU.
  Accelerator* gpu() const { return gpu_ ? gpu_->device.get() : nullptr; }
  // Takes its place on its GPU, and puts its vectors there. For the scheduler's thread.
  void Attach(const std::string& model, const Plan& plan, double offload);
  // What a GPU computes in: the matrices' type, but f32 for a recurrent model, whose errors would add up.
  DType gpu_dtype() const { return gpu_dtype_; }
  // A matrix's number among those of on_gpu(), or a vector's offset in its vectors(), as gpu_dtype().
  int64_t GpuPlaceOf(WeightId id) const { return weights_[id].gpu_place; }
  DeviceWeights& on_gpu() { return *on_gpu_; }

  // Null for kNoWeight.
  const float* Vector(WeightId id) const;

  void ReadRow(WeightId table, int64_t row, float* out);

  DType DTypeOf(WeightId matrix) const { return weights_[matrix].dtype; }

  // How many rows make a slice. It depends on the matrix alone.
  int64_t SliceRows(WeightId matrix) const;
  PinnedRows PinRows(WeightId matrix, int64_t first, int64_t count);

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
  // Adds where a matrix's bytes are to `sum`.
  void Locate(WeightId matrix, int64_t rows, LayerResidency& sum) const;
  // In RAM and on a GPU together.
  int64_t ResidentBytes() const { return paged_->ResidentBytes() + (on_gpu_ ? on_gpu_->ResidentBytes() : 0); }

  // Throws kFailedPrecondition if anything read so far may be wrong, because a file has changed.
  void Verify() const;

  // Tied weights count once.
  int64_t parameters() const { return parameters_; }
  int64_t stored_bytes() const { return stored_bytes_; }
  int64_t copied_bytes() const { return copies_charge_.bytes(); }
  int64_t gpu_held_bytes() const { return on_gpu_ ? on_gpu_->held_bytes() : 0; }

  // The type of its matrices.
  DType dtype() const { return dtype_; }

 private:
  struct Weight {
    const File* file = nullptr;
    int64_t offset = 0;
    int64_t row_bytes = 0;
    DType dtype = DType::kF32;
    const std::byte* copy = nullptr;
    std::optional<size_t> extent;
    int64_t gpu_place = 0;
  };

  void CopySmall(const Plan& plan, const std::vector<const StoredTensor*>& stored, MemoryManager& memory);

  std::vector<std::shared_ptr<const File>> files_;
  std::vector<Weight> weights_;
  Reservation copies_charge_;
  AnonymousBuffer copies_;
  std::unique_ptr<PagedWeights> paged_;
  std::shared_ptr<Gpu> gpu_;
  std::vector<DeviceMatrix> gpu_matrices_;  // Until Attach().
  std::unique_ptr<DeviceWeights> on_gpu_;
  DType gpu_dtype_ = DType::kF32;
  int64_t parameters_ = 0;
  int64_t stored_bytes_ = 0;
  DType dtype_ = DType::kF32;
};

}  // namespace ballast
