#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/weights/device_weights.h"
#include "core/weights/weight_layout.h"
#include "core/weights/weight_slice.h"

namespace ballast {

// An adapter's factors on its base's GPU, where they have a share like any model's weights. They are cut as
// they are on the host, from where those that are not kept are sent in each step. So no bit depends on the
// share.
class AdapterMirror {
 public:
  // The layout outlives it.
  AdapterMirror(const WeightLayout& layout, DevicePager& pager);

  const Accelerator& device() const { return weights_->device(); }

  // Uploads as much as its share allows. It is for the thread that drives the GPU, before the base's pass.
  void Fill(bool looping);
  // A factor's slices. None unless the device has them all.
  std::vector<WeightSlice> SlicesOf(WeightId factor) const;

  void Rest() { weights_->Rest(); }
  void Release() { weights_->Release(); }
  int64_t ResidentBytes() const { return weights_->ResidentBytes(); }

 private:
  std::vector<DeviceMatrix> slices_;
  std::vector<size_t> starts_;  // In `slices_`, for each factor and for their end.
  std::optional<DeviceWeights> weights_;
};

}  // namespace ballast
