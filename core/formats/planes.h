#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/base/arithmetic.h"
#include "core/kernels/packings.h"
#include "core/os/file.h"

namespace ballast {

// A quantized checkpoint may keep what decodes a matrix in tensors beside its values. Those are its planes.
enum class PlaneRole : uint8_t {
  kScales,
  kZeros,
  kGroups,  // Which group each input is in.
};
inline constexpr size_t kPlaneRoles = 3;

// How a plane's rows go with the stored rows of the values.
struct PlaneForm {
  bool operator==(const PlaneForm&) const = default;

  // What so many consecutive rows of values need at most, wherever they begin, of a plane of `plane_rows`.
  int64_t MostBytesFor(int64_t rows, int64_t plane_rows) const {
    return row_bytes *
           (rows_sharing == 0 ? plane_rows : std::min(CeilDiv(rows - 1, rows_sharing) + 1, plane_rows));
  }

  int64_t row_bytes = 0;
  // So many consecutive rows of values share each of its rows. With 0, any of them may need any of its rows.
  int64_t rows_sharing = 0;
  // Only decoders read these two.
  int64_t columns_sharing = 0;
  PlaneElement element = PlaneElement::kF32;
};

// Where a plane lies.
struct Plane {
  int64_t bytes() const { return rows * form.row_bytes; }

  PlaneRole role = PlaneRole::kScales;
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t rows = 0;
  PlaneForm form;
};

// The rows of a plane that a slice of the values needs, in memory. They are all of its rows if `rows_sharing`
// is 0.
struct PlaneSlice {
  // False if the matrix has no such plane.
  explicit operator bool() const { return rows > 0; }
  // Which of these rows goes with a row of the slice's values.
  int64_t IndexFor(int64_t row) const {
    return form.rows_sharing == 0 ? 0 : (lead + row) / form.rows_sharing;
  }
  const std::byte* RowFor(int64_t row) const { return data + IndexFor(row) * form.row_bytes; }
  int64_t bytes() const { return rows * form.row_bytes; }

  // The part for `count` rows of the slice's values, from `first`.
  PlaneSlice Narrow(int64_t first, int64_t count) const {
    if (rows == 0 || form.rows_sharing == 0) return *this;
    PlaneSlice part = *this;
    part.lead = (lead + first) % form.rows_sharing;
    part.rows = CeilDiv(part.lead + count, form.rows_sharing);
    part.offset += IndexFor(first) * form.row_bytes;
    if (data != nullptr) part.data = RowFor(first);
    return part;
  }

  PlaneForm form;
  int64_t rows = 0;
  int64_t lead = 0;  // How many rows of values before the slice's share its first row.
  // On the host it has any alignment. On a GPU it is a handle, which is `offset` into the slice's buffer, and
  // is aligned to any element that divides a row.
  const std::byte* data = nullptr;
  int64_t offset = 0;
};

struct PlaneSlices {
  const PlaneSlice& operator[](PlaneRole role) const { return all[static_cast<size_t>(role)]; }
  PlaneSlice& operator[](PlaneRole role) { return all[static_cast<size_t>(role)]; }

  std::array<PlaneSlice, kPlaneRoles> all;
};

}  // namespace ballast
