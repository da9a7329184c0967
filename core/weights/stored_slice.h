#pragma once

#include <array>
#include <cstdint>

#include "core/formats/matrix.h"
#include "core/weights/weight_slice.h"

namespace ballast {

// Libraries choose a GPU's kernels by alignment, up to this.
inline constexpr int64_t kGpuSliceAlignment = 256;

// Some whole rows of a matrix in their file, with the rows of its planes that decode them. Those are its
// parts. It refers to files that must outlive it.
class StoredSlice {
 public:
  struct Part {
    const File* file = nullptr;
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  // One of `shares` equal runs of a range, as the rows of its matrix from `first_row`.
  StoredSlice(const Matrix::Range& range, int64_t row_bytes, int64_t first_row = 0, int64_t share = 0,
              int64_t shares = 1);

  int64_t first_row() const { return first_row_; }
  int64_t rows() const { return rows_; }
  int64_t value_bytes() const { return rows_ * row_bytes_; }
  // `count` of its rows, from its own `first`.
  StoredSlice Narrow(int64_t first, int64_t count) const;

  // Calls visit(part) for the values, and then for each plane.
  template <typename Visit>
  void ForEachPart(const Visit& visit) const {
    visit(Part{file_, offset_, value_bytes()});
    for (size_t role = 0; role < kPlaneRoles; ++role) {
      if (planes_.all[role])
        visit(Part{plane_files_[role], planes_.all[role].offset, planes_.all[role].bytes()});
    }
  }

  // What its parts take as a ScatteredFile reads them, one after another, and the slice in such a room.
  int64_t HostBytes() const;
  WeightSlice OnHost(const std::byte* room) const;
  // The same for a GPU, where each part is aligned.
  int64_t GpuBytes() const;
  WeightSlice OnGpu(const Buffer& buffer, int64_t offset) const;
  // The most of its rows whose GpuBytes() are within `bytes`, wherever they begin. It may be 0.
  int64_t RowsFittingGpu(int64_t bytes) const;

 private:
  // place(part) says how far from `base` each lies.
  template <typename Place>
  WeightSlice Locate(const std::byte* base, const Buffer* buffer, const Place& place) const;

  const File* file_;
  int64_t row_bytes_;
  int64_t first_row_;
  int64_t rows_;
  int64_t offset_;
  PlaneSlices planes_;  // Their offsets are in their files.
  std::array<const File*, kPlaneRoles> plane_files_{};
};

}  // namespace ballast
