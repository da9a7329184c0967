#include "core/weights/small_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "core/formats/safetensors.h"
#include "core/os/mapped_file.h"

namespace ballast {
namespace {

// Libraries choose their kernels by alignment: for a vector up to a cache line, and for any tensor on a GPU
// up to this.
constexpr int64_t kCopyAlignment = 64;
constexpr int64_t kTensorAlignment = 256;

// What it takes in a buffer where vectors have elements of that type.
int64_t SizeOfCopy(const WeightEntry& weight, DType vectors) {
  const Matrix& matrix = weight.matrix;
  if (weight.reading == ReadMode::kVector)
    return RoundUp(matrix.lines * matrix.width * SizeOf(vectors), kCopyAlignment);
  if (weight.reading == ReadMode::kCopiedToDevice) return RoundUp(matrix.bytes(), kTensorAlignment);
  return weight.reading == ReadMode::kCopied ? RoundUp(matrix.bytes(), kCopyAlignment) : 0;
}

// Reads [channels][width] as [width][channels], a few channels at a time. `out` is the range's first column.
void ReadByChannel(const WeightEntry& weight, const Matrix::Range& range, float* out) {
  constexpr int64_t kChannelsAtOnce = 64;
  const Matrix& matrix = weight.matrix;
  const int64_t width = matrix.width;
  std::vector<float> run(kChannelsAtOnce * width);
  for (int64_t first = 0; first < range.rows; first += kChannelsAtOnce) {
    const int64_t count = std::min(kChannelsAtOnce, range.rows - first) * width;
    ReadWidened(*range.file, range.offset + first * matrix.row_bytes(), *matrix.encoding->plain(), count,
                run.data());
    for (int64_t i = 0; i < count; ++i)
      out[i % width * matrix.lines + first + i / width] =
          weight.use == WeightUse::kDecay ? -std::exp(run[i]) : run[i];
  }
}

void ReadCopy(const WeightEntry& weight, std::byte* copy) {
  const Matrix& matrix = weight.matrix;
  auto* const floats = reinterpret_cast<float*>(copy);
  int64_t first = 0;
  for (const Matrix::Range& range : matrix.ranges) {
    const int64_t bytes = range.rows * matrix.row_bytes();
    const PassingRead passing(*range.file, range.offset, bytes);
    if (weight.reading != ReadMode::kVector) {
      range.file->Read(range.offset, bytes, copy + first * matrix.row_bytes());
    } else if (weight.use == WeightUse::kByChannel || weight.use == WeightUse::kDecay) {
      ReadByChannel(weight, range, floats + first);
    } else {
      ReadWidened(*range.file, range.offset, *matrix.encoding->plain(), range.rows * matrix.width,
                  floats + first * matrix.width);
    }
    first += range.rows;
  }
  if (weight.use == WeightUse::kAboveOne) {
    for (float& value : std::span(floats, matrix.lines * matrix.width)) value += 1;
  }
}

}  // namespace

SmallWeights::SmallWeights(const WeightLayout& layout, MemoryManager& memory) : layout_(layout) {
  int64_t host_bytes = 0;
  places_.reserve(layout.weights.size());
  for (const WeightEntry& weight : layout.weights) {
    places_.push_back({host_bytes, gpu_bytes_});
    host_bytes += SizeOfCopy(weight, DType::kF32);
    if (weight.reading != ReadMode::kCopied) gpu_bytes_ += SizeOfCopy(weight, layout.gpu_dtype);
  }
  gpu_bytes_ = std::max(gpu_bytes_, kTensorAlignment);  // An empty buffer would have no address.

  charge_ = memory.Reserve(Purpose::kWeights, Lifetime::kModel, AnonymousBuffer::Footprint(host_bytes));
  copies_ = AnonymousBuffer(host_bytes);
  for (WeightId id = 0; id < std::ssize(places_); ++id) {
    if (IsCopied(layout.weights[id].reading)) ReadCopy(layout.weights[id], OnHost(id));
  }
}

void SmallWeights::Upload(Accelerator& gpu, const Buffer& buffer, MemoryManager& memory) const {
  const auto needs_staging = [](const WeightEntry& weight) {
    return weight.reading == ReadMode::kVector || weight.reading == ReadMode::kCopied;
  };
  if (std::ranges::none_of(layout_.weights, needs_staging)) {
    if (copies_.size() > 0) gpu.Write({copies_.data(), static_cast<size_t>(copies_.size())}, buffer, 0);
    return;
  }

  const Reservation charge =
      memory.Reserve(Purpose::kStaging, Lifetime::kModel, AnonymousBuffer::Footprint(gpu_bytes_));
  const AnonymousBuffer staged(gpu_bytes_);
  for (WeightId id = 0; id < std::ssize(places_); ++id) {
    const WeightEntry& weight = layout_.weights[id];
    std::byte* const to = staged.data() + GpuOffset(id);
    if (weight.reading == ReadMode::kVector) {
      Narrow(reinterpret_cast<const float*>(OnHost(id)), weight.matrix.lines * weight.matrix.width,
             layout_.gpu_dtype, to);
    } else if (weight.reading == ReadMode::kCopiedToDevice) {
      std::memcpy(to, OnHost(id), weight.matrix.bytes());
    }
  }
  gpu.Write({staged.data(), static_cast<size_t>(gpu_bytes_)}, buffer, 0);
}

}  // namespace ballast
