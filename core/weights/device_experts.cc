#include "core/weights/device_experts.h"

namespace ballast {

// Each upload follows what the compute stream has queued, so it never overwrites what a product still reads.
class DeviceExperts::Uploads final : public RoutedExperts {
 public:
  Uploads(DeviceExperts& owner, size_t mixture, std::span<const int32_t> experts)
      : owner_(owner), claim_(owner, mixture, experts) {
    std::vector<int32_t> absent;
    std::vector<int32_t> to_keep;
    for (const ExpertPolicy::Placement& placement : claim_.placements()) {
      if (placement.hit) continue;
      absent.push_back(placement.expert);
      if (placement.slot != ExpertPolicy::kNone) to_keep.push_back(placement.expert);
    }
    if (!absent.empty()) from_host_ = owner.host_.Supply(mixture, absent, to_keep);
  }

  bool resident(size_t index) const override { return claim_.placements()[index].hit; }

  void ForEachSlice(size_t index, ExpertMatrix matrix, const SliceVisitor& visit) override {
    const std::vector<Target> targets = TargetsOf(index, matrix);
    if (resident(index)) {
      for (const Target& target : targets) visit(target.slice);
      return;
    }
    auto target = targets.begin();
    from_host_->ForEachSlice(uploaded_, matrix, [&](const WeightSlice& source) {
      const Buffer& buffer = *target->slice.buffer;
      owner_.device_.Write({source.data, static_cast<size_t>(target->bytes)}, buffer, target->slice.offset);
      for (size_t role = 0; role < kPlaneRoles; ++role) {
        if (const PlaneSlice& plane = source.planes.all[role])
          owner_.device_.Write({plane.data, static_cast<size_t>(plane.bytes())}, buffer,
                               target->slice.planes.all[role].offset);
      }
      visit(target->slice);
      ++target;
    });
    if (matrix == ExpertMatrix::kUp) return;
    claim_.Arrive(index);
    ++uploaded_;
  }

 private:
  struct Target {
    WeightSlice slice;
    int64_t bytes = 0;  // Of its values.
  };

  // Where its slices are, or are to go.
  std::vector<Target> TargetsOf(size_t index, ExpertMatrix matrix) const {
    const int32_t slot = claim_.placements()[index].slot;
    const bool kept = slot != ExpertPolicy::kNone;
    const Buffer* buffer = kept ? owner_.slots_[slot].get() : owner_.window_;
    int64_t in_slot = 0;
    const auto pass = [&](const StoredSlice& slice) {
      in_slot += RoundUp(slice.GpuBytes(), kGpuSliceAlignment);
    };
    if (matrix == ExpertMatrix::kDown) claim_.ForEachSlice(index, ExpertMatrix::kUp, pass);
    std::vector<Target> targets;
    claim_.ForEachSlice(index, matrix, [&](const StoredSlice& slice) {
      targets.push_back({slice.OnGpu(*buffer, kept ? in_slot : owner_.window_offset_), slice.value_bytes()});
      pass(slice);
    });
    return targets;
  }

  DeviceExperts& owner_;
  Claim claim_;
  std::unique_ptr<RoutedExperts> from_host_;  // The absent ones.
  size_t uploaded_ = 0;
};

DeviceExperts::~DeviceExperts() {
  slots_.clear();
  device_.Trim();
}

void DeviceExperts::SetWindow(const Buffer& buffer, int64_t offset) {
  window_ = &buffer;
  window_offset_ = offset;
}

void DeviceExperts::Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token) {
  ExpertCache::Note(mixture, chosen, per_token);
  host_.Note(mixture, chosen, per_token);
}

std::unique_ptr<RoutedExperts> DeviceExperts::Bring(size_t mixture, std::span<const int32_t> experts) {
  return std::make_unique<Uploads>(*this, mixture, experts);
}

void DeviceExperts::ResizeSlots(int64_t slots) {
  while (std::ssize(slots_) < slots) slots_.push_back(device_.Allocate(sizes().on_gpu, BufferUse::kWeights));
  slots_.resize(slots);
}

}  // namespace ballast
