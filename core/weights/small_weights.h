#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/device/accelerator.h"
#include "core/memory/memory_manager.h"
#include "core/os/anonymous_buffer.h"
#include "core/weights/weight_layout.h"

namespace ballast {

// The copies of a model's small weights, in one buffer on the host and one on its GPU.
class SmallWeights {
 public:
  // Reads them. The layout outlives it.
  SmallWeights(const WeightLayout& layout, MemoryManager& memory);

  // What it holds on the host.
  int64_t bytes() const { return charge_.bytes(); }
  std::byte* OnHost(WeightId id) const { return copies_.data() + places_[id].host; }

  int64_t gpu_bytes() const { return gpu_bytes_; }
  // Fills a buffer of gpu_bytes().
  void Upload(Accelerator& gpu, const Buffer& buffer, MemoryManager& memory) const;
  int64_t GpuOffset(WeightId id) const { return places_[id].gpu; }

 private:
  struct Place {
    int64_t host = 0;
    int64_t gpu = 0;
  };

  const WeightLayout& layout_;
  std::vector<Place> places_;
  int64_t gpu_bytes_ = 0;
  Reservation charge_;
  AnonymousBuffer copies_;
};

constexpr bool IsCopied(ReadMode reading) { return reading >= ReadMode::kCopied; }

}  // namespace ballast
