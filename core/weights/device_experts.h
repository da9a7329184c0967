#pragma once

#include <memory>
#include <vector>

#include "core/device/accelerator.h"
#include "core/weights/expert_cache.h"
#include "core/weights/host_experts.h"

namespace ballast {

// A model's experts on its GPU. One that is absent comes through the host, which keeps the hottest of those
// that the GPU does not. Only the thread that drives the GPU uses it, apart from its figures.
class DeviceExperts final : public ExpertCache {
 public:
  DeviceExperts(const Terms& terms, Accelerator& device, HostExperts& host)
      : ExpertCache(terms), device_(device), host_(host) {}
  ~DeviceExperts() override;

  // An expert that is not kept is uploaded a slice at a time, to a window that the caller provides.
  int64_t window_bytes() const { return sizes().largest_slice; }
  void SetWindow(const Buffer& buffer, int64_t offset);

  void Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token) override;

 private:
  class Uploads;

  std::unique_ptr<RoutedExperts> Bring(size_t mixture, std::span<const int32_t> experts) override;
  int64_t Footprint(int64_t slots) const override { return slots * device_.Footprint(sizes().on_gpu); }
  void ResizeSlots(int64_t slots) override;
  std::optional<Reservation> TryCharge(int64_t bytes) override {
    return memory_.TryCharge(Purpose::kWeights, bytes, device_.id());
  }

  Accelerator& device_;
  HostExperts& host_;
  const Buffer* window_ = nullptr;
  int64_t window_offset_ = 0;
  std::vector<BufferPtr> slots_;
};

}  // namespace ballast
