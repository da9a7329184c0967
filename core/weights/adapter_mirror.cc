#include "core/weights/adapter_mirror.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/weights/plane_buffer.h"

namespace ballast {

AdapterMirror::AdapterMirror(const WeightLayout& layout, DevicePager& pager) : starts_{0} {
  for (const WeightEntry& factor : layout.weights) {
    const StoredSlice whole(factor.matrix.ranges.front(), factor.matrix.row_bytes());
    const int64_t at_once = std::min(RowsInHostSlice(factor), whole.rows());
    if (whole.RowsFittingGpu(pager.device().traits().slice_bytes) >= at_once) {
      for (int64_t first = 0; first < whole.rows(); first += at_once)
        slices_.push_back({whole.Narrow(first, std::min(at_once, whole.rows() - first))});
    }
    starts_.push_back(slices_.size());
  }
  weights_.emplace(pager, layout.model, slices_, layout.offload, /*vector_bytes=*/0);
}

void AdapterMirror::Fill(bool looping) {
  try {
    weights_->Keep(looping);
  } catch (const Error& error) {
    // The step then reads the factors on the host, where a damaged file fails only the adapter's requests.
    Log(LogLevel::kDebug, "an adapter is not kept on {}: {}", device().traits().name, error.what());
  }
}

std::vector<WeightSlice> AdapterMirror::SlicesOf(WeightId factor) const {
  std::vector<WeightSlice> found;
  for (size_t i = starts_[factor]; i < starts_[factor + 1]; ++i) {
    const DeviceWeights::Slice& place = weights_->SlicesOf(i).front();
    const Buffer* buffer = weights_->KeptBufferOf(place);
    if (buffer == nullptr) return {};
    found.push_back(slices_[i].stored.OnGpu(*buffer, place.offset));
  }
  return found;
}

}  // namespace ballast
