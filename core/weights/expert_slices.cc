#include "core/weights/expert_slices.h"

namespace ballast {

ExpertSizes::ExpertSizes(const Matrix& up, const Matrix& down, int64_t count) {
  for (const Matrix* stack : {&up, &down}) {
    stored += stack->bytes() / count;
    ForEachExpertSlice(*stack, count, 0, [this](const StoredSlice& slice) {
      on_host += slice.HostBytes();
      on_gpu += RoundUp(slice.GpuBytes(), kGpuSliceAlignment);
      largest_slice = std::max(largest_slice, slice.GpuBytes());
      largest_read = std::max(largest_read, slice.HostBytes());
    });
  }
}

void ExpertSizes::Cover(const ExpertSizes& other) {
  stored = std::max(stored, other.stored);
  on_host = std::max(on_host, other.on_host);
  on_gpu = std::max(on_gpu, other.on_gpu);
  largest_slice = std::max(largest_slice, other.largest_slice);
  largest_read = std::max(largest_read, other.largest_read);
}

int64_t ExpertSizes::WindowBytes(int64_t count) const {
  constexpr int64_t kUsualBytes = 3 * kExpertSliceBytes;  // One slice is multiplied while the next are read.
  return std::min(count * on_host, std::max(kUsualBytes, largest_read));
}

}  // namespace ballast
