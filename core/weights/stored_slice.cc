#include "core/weights/stored_slice.h"

#include <algorithm>
#include <utility>

#include "core/os/scattered_file.h"

namespace ballast {

StoredSlice::StoredSlice(const Matrix::Range& range, int64_t row_bytes, int64_t first_row, int64_t share,
                         int64_t shares)
    : file_(range.file.get()),
      row_bytes_(row_bytes),
      first_row_(first_row),
      rows_(range.rows / shares),
      offset_(range.offset + share * rows_ * row_bytes) {
  for (const Plane& plane : range.planes) {
    const int64_t rows = plane.rows / shares;
    planes_[plane.role] = {
        .form = plane.form, .rows = rows, .offset = plane.offset + share * rows * plane.form.row_bytes};
    plane_files_[static_cast<size_t>(plane.role)] = plane.file.get();
  }
}

StoredSlice StoredSlice::Narrow(int64_t first, int64_t count) const {
  StoredSlice part = *this;
  part.first_row_ += first;
  part.rows_ = count;
  part.offset_ += first * row_bytes_;
  for (PlaneSlice& plane : part.planes_.all) plane = plane.Narrow(first, count);
  return part;
}

template <typename Place>
WeightSlice StoredSlice::Locate(const std::byte* base, const Buffer* buffer, const Place& place) const {
  std::array<int64_t, 1 + kPlaneRoles> offsets{};
  size_t count = 0;
  ForEachPart([&](const Part& part) { offsets[count++] = place(part); });
  WeightSlice slice{first_row_, rows_, base + offsets[0], buffer, offsets[0], planes_};
  for (size_t next = 1; PlaneSlice& plane : slice.planes.all) {
    if (!plane) continue;
    plane.offset = offsets[next++];
    plane.data = base + plane.offset;
  }
  return slice;
}

int64_t StoredSlice::HostBytes() const {
  int64_t bytes = 0;
  ForEachPart([&](const Part& part) { bytes += ScatteredFile::RoomFor(part.bytes); });
  return bytes;
}

WeightSlice StoredSlice::OnHost(const std::byte* room) const {
  int64_t next = 0;
  return Locate(room, nullptr, [&](const Part& part) {
    return std::exchange(next, next + ScatteredFile::RoomFor(part.bytes)) +
           ScatteredFile::LeadOf(part.offset);
  });
}

int64_t StoredSlice::GpuBytes() const {
  int64_t bytes = 0;
  ForEachPart([&](const Part& part) { bytes = RoundUp(bytes, kGpuSliceAlignment) + part.bytes; });
  return bytes;
}

WeightSlice StoredSlice::OnGpu(const Buffer& buffer, int64_t offset) const {
  return Locate(buffer.data(), &buffer, [&](const Part& part) {
    return std::exchange(offset, offset + RoundUp(part.bytes, kGpuSliceAlignment));
  });
}

int64_t StoredSlice::RowsFittingGpu(int64_t bytes) const {
  const auto most_bytes = [&](int64_t rows) {
    int64_t sum = rows * row_bytes_;
    for (const PlaneSlice& plane : planes_.all) {
      if (plane) sum += kGpuSliceAlignment + plane.form.MostBytesFor(rows, plane.rows);
    }
    return sum;
  };
  int64_t rows = std::min(bytes / row_bytes_, rows_);
  while (rows > 0 && most_bytes(rows) > bytes) rows -= CeilDiv(rows, 64);
  return rows;
}

}  // namespace ballast
