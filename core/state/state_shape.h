// BRIDGE
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/device/accelerator.h"
#include "core/kernels/kv_layout.h"

namespace ballast {

// A model's state as storage sees it: blocks, each with a slab for every layer. Attention has a block for
// each kBlockTokens tokens; a recurrent model has one, which changes with every token.
struct StateShape {
  int64_t layers = 0;
  int64_t slab_bytes = 0;
  int64_t window = 0;  // The most tokens that any layer sees; 0 for all.
  bool recurrent = false;
  Accelerator* gpu = nullptr;  // Where the model runs; null for the CPU.

  DeviceId home() const { return gpu == nullptr ? kHost : gpu->id(); }

  int64_t block_bytes() const { return layers * slab_bytes; }
  // What a block takes on a device, by default its home, and what it takes on the heap wherever it is.
  int64_t block_charge(DeviceId device) const;
  int64_t block_charge() const { return block_charge(home()); }
  int64_t bookkeeping_bytes() const { return (gpu == nullptr ? 384 : 1280) + 8 * layers; }
  // The most blocks that a sequence holds on its way to `tokens`, in steps of up to `step_tokens`.
  int64_t PeakBlocks(int64_t tokens, int64_t step_tokens) const;
  // How many spilled slabs a step reads at a time.
  int64_t staged_slabs() const;
};

}  // namespace ballast
