#include "core/state/block_shape.h"

#include "core/os/anonymous_buffer.h"

namespace ballast {

int64_t BlockShape::block_charge(DeviceId device) const {
  return device >= kFirstGpu ? gpu->Footprint(block_bytes()) : AnonymousBuffer::Footprint(block_bytes());
}

}  // namespace ballast
