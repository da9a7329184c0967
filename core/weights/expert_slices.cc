#include "core/weights/expert_slices.h"

#include "core/os/scattered_file.h"

namespace ballast {

ExpertSizes::ExpertSizes(const Matrix& up, const Matrix& down, int64_t count) {
  for (const Matrix* stack : {&up, &down}) {
    ForEachExpertSlice(*stack, count, 0, [this](const ExpertSlice& slice) {
      stored += slice.bytes;
      on_host += ScatteredFile::RoomFor(slice.bytes);
      on_gpu += RoundUp(slice.bytes, kGpuSliceAlignment);
      largest_slice = std::max(largest_slice, slice.bytes);
    });
  }
}

void ExpertSizes::Cover(const ExpertSizes& other) {
  stored = std::max(stored, other.stored);
  on_host = std::max(on_host, other.on_host);
  on_gpu = std::max(on_gpu, other.on_gpu);
  largest_slice = std::max(largest_slice, other.largest_slice);
}

int64_t ExpertSizes::WindowBytes(int64_t count) const {
  constexpr int64_t kUsualBytes = 3 * kExpertSliceBytes;  // One slice is multiplied while the next are read.
  return std::min(count * on_host, std::max(kUsualBytes, ScatteredFile::RoomFor(largest_slice)));
}

}  // namespace ballast
