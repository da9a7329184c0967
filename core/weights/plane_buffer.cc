#include "core/weights/plane_buffer.h"

#include <algorithm>

namespace ballast {
namespace {

int64_t RoomForPlane(const WeightEntry& weight, const Plane& plane) {
  return RoundUp(plane.form.MostBytesFor(RowsInHostSlice(weight), plane.rows), 64);
}

int64_t PlaneBufferBytes(const WeightLayout& layout, bool on_gpu) {
  int64_t most = 0;
  for (const WeightEntry& weight : layout.weights) {
    if (on_gpu || weight.reading != ReadMode::kStreamed) continue;
    for (const Matrix::Range& range : weight.matrix.ranges) {
      int64_t bytes = 0;
      for (const Plane& plane : range.planes) bytes += RoomForPlane(weight, plane);
      most = std::max(most, bytes);
    }
  }
  return most;
}

}  // namespace

int64_t RowsInHostSlice(const WeightEntry& weight) {
  const int64_t row_bytes = weight.matrix.row_bytes();
  if (weight.slice_bytes > 0) return std::max<int64_t>(weight.slice_bytes / row_bytes, 1);
  constexpr int64_t kTileRows = 96;  // Whole tiles of the kernels.
  const int64_t rows = kSliceBytes / row_bytes;
  return rows > kTileRows ? rows - rows % kTileRows : rows;
}

int64_t PlaneBuffer::HeldBytes(const WeightLayout& layout, bool on_gpu) {
  constexpr int64_t kBytesPerPlane = sizeof(Plane) + 48;
  int64_t planes = 0;
  for (const WeightEntry& weight : layout.weights) {
    for (const Matrix::Range& range : weight.matrix.ranges) planes += std::ssize(range.planes);
  }
  return planes * kBytesPerPlane + AnonymousBuffer::Footprint(PlaneBufferBytes(layout, on_gpu));
}

PlaneBuffer::PlaneBuffer(const WeightLayout& layout, bool on_gpu, MemoryManager& memory)
    : charge_(memory.Reserve(Purpose::kStaging, Lifetime::kModel, HeldBytes(layout, on_gpu))),
      buffer_(PlaneBufferBytes(layout, on_gpu)) {}

PlaneSlices PlaneBuffer::Fill(const WeightEntry& weight, const Matrix::Range& range, int64_t first,
                              int64_t rows, PagedWeights& paged, size_t extent) {
  PlaneSlices slices;
  std::byte* room = buffer_.data();
  for (const Plane& plane : range.planes) {
    PlaneSlice& slice = slices[plane.role];
    slice = PlaneSlice{.form = plane.form, .rows = plane.rows}.Narrow(first, rows);
    // A plane that every slice needs whole is still here from the first.
    if (first == 0 || plane.form.rows_sharing > 0) paged.Copy(extent, slice.offset, slice.bytes(), room);
    slice.data = room;
    room += RoomForPlane(weight, plane);
    ++extent;
  }
  return slices;
}

}  // namespace ballast
