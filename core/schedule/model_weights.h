#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/formats/model_options.h"
#include "core/formats/safetensors.h"
#include "core/os/anonymous_buffer.h"
#include "core/paging/paged_weights.h"
#include "core/plan/plan.h"

namespace ballast {

// Some whole rows of a matrix, in memory for as long as this lives.
struct PinnedRows {
  std::unique_ptr<const PagedWeights::Pin> pin;  // Null for a matrix that was copied.
  const std::byte* data = nullptr;
};

// A plan's weights bound to a checkpoint. Small ones are copied into one buffer, since a few KiB of norms
// would otherwise hold a page each; tables are read by the row; matrices are paged.
class ModelWeights {
 public:
  // Throws kFailedPrecondition unless the checkpoint has exactly the plan's weights.
  ModelWeights(const std::string& model, const Plan& plan, const Checkpoint& checkpoint,
               const ModelOptions& options, MemoryManager& memory, Pager& pager);

  // Null for kNoWeight.
  const float* Vector(WeightId id) const;

  void ReadRow(WeightId table, int64_t row, float* out);

  DType DTypeOf(WeightId matrix) const { return weights_[matrix].dtype; }

  // How many rows make a slice. It depends on the matrix alone.
  int64_t SliceRows(WeightId matrix) const;
  PinnedRows PinRows(WeightId matrix, int64_t first, int64_t count);

  PagedWeights& paged() { return *paged_; }
  const PagedWeights& paged() const { return *paged_; }

  // Throws kFailedPrecondition if anything read so far may be wrong, because a file has changed.
  void Verify() const;

  // Tied weights count once.
  int64_t parameters() const { return parameters_; }
  int64_t stored_bytes() const { return stored_bytes_; }
  int64_t copied_bytes() const { return copies_charge_.bytes(); }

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
  };

  void CopySmall(const Plan& plan, const std::vector<const StoredTensor*>& stored, MemoryManager& memory);

  std::vector<std::shared_ptr<const File>> files_;
  std::vector<Weight> weights_;
  Reservation copies_charge_;
  AnonymousBuffer copies_;
  std::unique_ptr<PagedWeights> paged_;
  int64_t parameters_ = 0;
  int64_t stored_bytes_ = 0;
  DType dtype_ = DType::kF32;
};

}  // namespace ballast
