#include "core/state/state_shape.h"

#include <algorithm>

#include "core/base/units.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {

int64_t StateShape::block_charge(DeviceId device) const {
  return device >= kFirstGpu ? gpu->Footprint(block_bytes()) : AnonymousBuffer::Footprint(block_bytes());
}

int64_t StateShape::PeakBlocks(int64_t tokens, int64_t step_tokens) const {
  if (recurrent) return 1;
  const int64_t all = CeilDiv(tokens, kBlockTokens);
  return window == 0 ? all : std::min(all, CeilDiv(window + step_tokens, kBlockTokens) + 1);
}

// Few enough to be in the CPU's cache still when they are used.
int64_t StateShape::staged_slabs() const {
  return recurrent ? 1 : std::clamp<int64_t>(kMiB / slab_bytes, 1, 64);
}

}  // namespace ballast
