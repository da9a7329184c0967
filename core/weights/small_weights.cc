#include "core/weights/small_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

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

// Decodes a run at a time, and puts each value where the network has it, as its use says.
void ReadVector(const WeightEntry& weight, float* out) {
  constexpr int64_t kDecodedAtOnce = 4096;  // Whole blocks of any encoding.
  const Matrix& matrix = weight.matrix;
  const Encoding& encoding = *matrix.encoding;
  const Reordering lines = matrix.line_order.Inverse();
  const Reordering columns = matrix.column_order.Inverse();
  const bool turned = weight.use == WeightUse::kByChannel || weight.use == WeightUse::kDecay;
  const int64_t line_step = turned ? 1 : matrix.width;
  const int64_t column_step = turned ? matrix.lines : 1;
  const auto prepare = [&](float value) {
    if (weight.prepared) return value;
    if (weight.use == WeightUse::kDecay) return -std::exp(value);
    return weight.use == WeightUse::kAboveOne ? value + 1 : value;
  };

  std::vector<std::byte> stored;
  std::vector<float> values;
  int64_t line = 0;
  int64_t column = 0;
  for (const Matrix::Range& range : matrix.ranges) {
    const int64_t count = range.rows * matrix.width;
    const PassingRead passing(*range.file, range.offset, encoding.RowBytes(count));
    for (int64_t done = 0; done < count; done += kDecodedAtOnce) {
      values.resize(std::min(kDecodedAtOnce, count - done));
      stored.resize(encoding.RowBytes(std::ssize(values)));
      range.file->Read(range.offset + encoding.RowBytes(done), std::ssize(stored), stored.data());
      encoding.decode(stored.data(), std::ssize(values), values.data());
      for (const float value : values) {
        out[lines.Stored(line) * line_step + columns.Stored(column) * column_step] = prepare(value);
        if (++column < matrix.width) continue;
        column = 0;
        ++line;
      }
    }
  }
}

void ReadCopy(const WeightEntry& weight, std::byte* copy) {
  if (weight.reading == ReadMode::kVector) {
    ReadVector(weight, reinterpret_cast<float*>(copy));
    return;
  }
  for (const Matrix::Range& range : weight.matrix.ranges) {
    const int64_t bytes = range.rows * weight.matrix.row_bytes();
    const PassingRead passing(*range.file, range.offset, bytes);
    range.file->Read(range.offset, bytes, copy);
    copy += bytes;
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
