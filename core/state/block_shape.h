#pragma once

#include <cstdint>

#include "core/device/accelerator.h"

namespace ballast {

// A block of state as storage sees it: a slab of bytes for each layer of its group.
struct BlockShape {
  DeviceId home() const { return gpu == nullptr ? kHost : gpu->id(); }
  int64_t block_bytes() const { return layers * slab_bytes; }
  // What a block is charged on a device, by default its home.
  int64_t block_charge(DeviceId device) const;
  int64_t block_charge() const { return block_charge(home()); }
  // What it takes on the heap, wherever its slabs are.
  int64_t bookkeeping_bytes() const { return (gpu == nullptr ? 512 : 1408) + 8 * layers; }

  int64_t layers = 0;
  int64_t slab_bytes = 0;
  Accelerator* gpu = nullptr;  // Where the model runs; null for the CPU.
};

}  // namespace ballast
