#include "core/schedule/model_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/plan/binding.h"

namespace ballast {
namespace {

constexpr int64_t kLargestCopy = 64 * kKiB;
constexpr int64_t kCopyAlignment = 64;

bool IsWidened(const WeightSpec& spec) {
  return spec.use != WeightUse::kTable && spec.use != WeightUse::kMatrix;
}

// 0 for a weight that stays in its file.
int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor) {
  if (IsWidened(spec)) return RoundUp(ElementCount(spec.shape) * 4, kCopyAlignment);
  return tensor.bytes < kLargestCopy ? RoundUp(tensor.bytes, kCopyAlignment) : 0;
}

// Reads into the end of `out` and widens forward, which never overtakes what is still to be read.
void ReadWidened(const File& file, int64_t offset, DType dtype, int64_t count, float* out) {
  std::byte* raw = reinterpret_cast<std::byte*>(out + count) - count * SizeOf(dtype);
  file.Read(offset, count * SizeOf(dtype), raw);
  if (dtype != DType::kF32) Widen(raw, dtype, count, out);
}

// Reads [channels][width] as [width][channels], a few channels at a time.
void ReadByChannel(const WeightSpec& spec, const StoredTensor& tensor, float* out) {
  constexpr int64_t kChannelsAtOnce = 64;
  const int64_t channels = spec.shape[0];
  const int64_t width = ElementCount(spec.shape) / channels;
  std::vector<float> run(kChannelsAtOnce * width);
  for (int64_t first = 0; first < channels; first += kChannelsAtOnce) {
    const int64_t count = std::min(kChannelsAtOnce, channels - first) * width;
    ReadWidened(*tensor.file, tensor.offset + first * width * SizeOf(*tensor.dtype), *tensor.dtype, count,
                run.data());
    for (int64_t i = 0; i < count; ++i)
      out[i % width * channels + first + i / width] =
          spec.use == WeightUse::kDecay ? -std::exp(run[i]) : run[i];
  }
}

std::vector<bool> FindStaying(const Plan& plan, const ModelOptions& options) {
  std::vector<bool> stays(plan.weights.size(), options.pinned);
  for (const std::string& pattern : options.resident) {
    bool matched = false;
    for (size_t i = 0; i < plan.weights.size(); ++i) {
      if (MatchesWeight(pattern, plan.weights[i].name)) stays[i] = matched = true;
    }
    if (!matched) {
      FailArgument("option 'resident': {} matches no weight; their names are like '{}'", Quoted(pattern),
                   plan.weights[plan.typical_matrix()].name);
    }
  }
  return stays;
}

}  // namespace

ModelWeights::ModelWeights(const std::string& model, const Plan& plan, const Checkpoint& checkpoint,
                           const ModelOptions& options, MemoryManager& memory, Pager& pager,
                           std::shared_ptr<Gpu> gpu)
    : files_(checkpoint.files), gpu_(std::move(gpu)) {
  const std::vector<const StoredTensor*> stored = BindWeights(plan, checkpoint);
  const std::vector<bool> stays = FindStaying(plan, options);
  std::vector<Extent> extents;
  for (size_t i = 0; i < stored.size(); ++i) {
    const WeightSpec& spec = plan.weights[i];
    const StoredTensor& tensor = *stored[i];
    Weight& weight = weights_.emplace_back(Weight{.file = tensor.file.get(),
                                                  .offset = tensor.offset,
                                                  .row_bytes = tensor.bytes / spec.shape[0],
                                                  .dtype = tensor.dtype.value_or(DType::kF32)});
    if (gpu_ && spec.use == WeightUse::kMatrix) {
      weight.gpu_place = std::ssize(gpu_matrices_);
      gpu_matrices_.push_back({weight.file, weight.offset, spec.shape[0], weight.row_bytes, stays[i],
                               std::cmp_equal(i, plan.head.weight)});
    } else if (!gpu_ && CopiedBytes(spec, tensor) == 0 && (spec.use == WeightUse::kMatrix || stays[i])) {
      weight.extent = extents.size();
      extents.push_back({tensor.file, tensor.offset, tensor.bytes, stays[i]});
    }
  }
  for (const StoredTensor* tensor : std::set(stored.begin(), stored.end())) {
    parameters_ += ElementCount(tensor->shape);
    stored_bytes_ += tensor->bytes;
  }
  dtype_ = weights_[plan.typical_matrix()].dtype;
  gpu_dtype_ = plan.recurrent() ? DType::kF32 : dtype_;
  CopySmall(plan, stored, memory);
  paged_ = std::make_unique<PagedWeights>(pager, model, extents, options.offload, copied_bytes());
}

void ModelWeights::CopySmall(const Plan& plan, const std::vector<const StoredTensor*>& stored,
                             MemoryManager& memory) {
  int64_t total = 0;
  for (size_t i = 0; i < stored.size(); ++i) total += CopiedBytes(plan.weights[i], *stored[i]);
  copies_charge_ = memory.Reserve(Purpose::kWeights, Tenure::kModel, AnonymousBuffer::Footprint(total));
  copies_ = AnonymousBuffer(total);
  std::byte* next = copies_.data();
  for (size_t i = 0; i < stored.size(); ++i) {
    const WeightSpec& spec = plan.weights[i];
    const int64_t bytes = CopiedBytes(spec, *stored[i]);
    if (bytes == 0) continue;
    Weight& weight = weights_[i];
    if (spec.use == WeightUse::kVector) {
      ReadWidened(*weight.file, weight.offset, weight.dtype, spec.shape[0], reinterpret_cast<float*>(next));
    } else if (IsWidened(spec)) {
      ReadByChannel(spec, *stored[i], reinterpret_cast<float*>(next));
    } else {
      weight.file->Read(weight.offset, stored[i]->bytes, next);
    }
    weight.copy = next;
    next += bytes;
  }
}

void ModelWeights::Attach(const std::string& model, const Plan& plan, double offload) {
  const auto bytes_of = [this](const WeightSpec& spec) {
    return IsWidened(spec) ? ElementCount(spec.shape) * SizeOf(gpu_dtype_) : 0;
  };
  int64_t total = 0;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (IsWidened(plan.weights[i]))
      weights_[i].gpu_place =
          std::exchange(total, total + RoundUp(bytes_of(plan.weights[i]), kCopyAlignment));
  }
  const Reservation charge =
      gpu_->pager.memory().Reserve(Purpose::kStaging, Tenure::kModel, AnonymousBuffer::Footprint(total));
  const AnonymousBuffer vectors(total);
  for (size_t i = 0; i < weights_.size(); ++i) {
    const WeightSpec& spec = plan.weights[i];
    if (IsWidened(spec))
      Narrow(Vector(static_cast<WeightId>(i)), ElementCount(spec.shape), gpu_dtype_,
             vectors.data() + weights_[i].gpu_place);
  }
  on_gpu_ =
      std::make_unique<DeviceWeights>(gpu_->pager, model, std::exchange(gpu_matrices_, {}), offload, total);
  gpu()->Write({vectors.data(), static_cast<size_t>(total)}, on_gpu_->vectors(), 0);
}

const float* ModelWeights::Vector(WeightId id) const {
  return id == kNoWeight ? nullptr : reinterpret_cast<const float*>(weights_[id].copy);
}

void ModelWeights::ReadRow(WeightId table, int64_t row, float* out) {
  const Weight& weight = weights_[table];
  const int64_t count = weight.row_bytes / SizeOf(weight.dtype);
  if (weight.copy != nullptr || weight.extent) {
    Widen(PinRows(table, row, 1).data, weight.dtype, count, out);
  } else {
    ReadWidened(*weight.file, weight.offset + row * weight.row_bytes, weight.dtype, count, out);
  }
}

int64_t ModelWeights::SliceRows(WeightId matrix) const {
  constexpr int64_t kTileRows = 96;  // Whole tiles of the kernels.
  const int64_t rows = kSliceBytes / weights_[matrix].row_bytes;
  return rows > kTileRows ? rows - rows % kTileRows : rows;
}

PinnedRows ModelWeights::PinRows(WeightId matrix, int64_t first, int64_t count) {
  const Weight& weight = weights_[matrix];
  if (!weight.extent) return {.data = weight.copy + first * weight.row_bytes};
  PinnedRows rows{.pin =
                      paged_->PinSlice(*weight.extent, first * weight.row_bytes, count * weight.row_bytes)};
  rows.data = rows.pin->data();
  return rows;
}

void ModelWeights::Locate(WeightId matrix, int64_t rows, LayerResidency& sum) const {
  const Weight& weight = weights_[matrix];
  const int64_t bytes = rows * weight.row_bytes;
  sum.bytes += bytes;
  if (!on_gpu_) {
    sum.in_ram += weight.extent ? paged_->ResidentBytes(*weight.extent, bytes) : bytes;
    return;
  }
  for (const DeviceWeights::Slice& slice : on_gpu_->SlicesOf(weight.gpu_place)) {
    const DeviceId place = on_gpu_->PlaceOf(slice);
    if (place != kDisk) (place == kHost ? sum.in_ram : sum.on_gpu) += slice.rows * weight.row_bytes;
  }
}

void ModelWeights::Verify() const {
  paged_->Verify();
  for (const auto& file : files_) {
    if (file->Changed()) file->FailChanged();
  }
}

}  // namespace ballast
