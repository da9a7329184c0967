#include "core/weights/expert_policy.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ballast {

ExpertPolicy::ExpertPolicy(int64_t layers, int64_t experts)
    : experts_(experts), heat_(layers * experts), slot_of_(layers * experts), kept_of_(layers) {
  for (std::atomic<int32_t>& slot : slot_of_) slot = kNone;
  owners_.reserve(layers * experts);
}

void ExpertPolicy::Note(int64_t layer, std::span<const int32_t> chosen, int64_t per_token) {
  // Below this, decay would soon lead to denormal numbers, which are slow.
  constexpr float kLeastWeight = 1e-12F;
  const std::span heat = std::span(heat_).subspan(layer * experts_, experts_);
  const int64_t tokens = std::ssize(chosen) / per_token;
  const float kept = std::max(std::pow(kDecay, static_cast<float>(tokens)), kLeastWeight);
  for (float& value : heat) value = value < kLeastWeight ? 0 : value * kept;
  float weight = 1;
  for (int64_t token = tokens - 1; token >= 0; --token) {
    for (const int32_t expert : chosen.subspan(token * per_token, per_token)) heat[expert] += weight;
    weight = std::max(weight * kDecay, kLeastWeight);
  }
}

void ExpertPolicy::Favour(int64_t layer) {
  std::fill_n(heat_.begin() + layer * experts_, experts_, std::numeric_limits<float>::infinity());
}

float ExpertPolicy::HeatOfSlot(int32_t slot) const {
  return owners_[slot] == kNone ? -1 : heat_[owners_[slot]];
}

std::vector<int32_t> ExpertPolicy::Coldest(int64_t count, std::span<const Placement> needed) const {
  std::vector<bool> in_use(owners_.size());
  for (const Placement& placement : needed) {
    if (placement.hit) in_use[placement.slot] = true;
  }
  std::vector<int32_t> coldest;
  for (int32_t slot = 0; slot < slots(); ++slot) {
    if (!in_use[slot]) coldest.push_back(slot);
  }
  count = std::min(count, std::ssize(coldest));
  std::ranges::partial_sort(coldest, coldest.begin() + count, {},
                            [this](int32_t slot) { return std::pair(HeatOfSlot(slot), slot); });
  coldest.resize(count);
  return coldest;
}

std::vector<ExpertPolicy::Placement> ExpertPolicy::Place(int64_t layer, std::span<const int32_t> experts,
                                                         std::span<const int32_t> passing) {
  std::vector<Placement> placements;
  std::vector<Placement*> absent;
  placements.reserve(experts.size());
  for (const int32_t expert : experts) {
    const int32_t slot = SlotOf(layer, expert);
    placements.push_back({expert, slot, slot != kNone});
    if (slot == kNone && std::ranges::count(passing, expert) == 0) absent.push_back(&placements.back());
  }
  if (absent.empty()) return placements;

  const auto index_of = [&](const Placement* placement) { return layer * experts_ + placement->expert; };
  std::ranges::stable_sort(absent, std::greater(),
                           [&](const Placement* one) { return heat_[index_of(one)]; });
  const std::vector<int32_t> coldest = Coldest(std::ssize(absent), placements);
  for (size_t i = 0; i < coldest.size() && HeatOfSlot(coldest[i]) < heat_[index_of(absent[i])]; ++i) {
    Vacate(coldest[i]);
    absent[i]->slot = slot_of_[index_of(absent[i])] = coldest[i];
    owners_[coldest[i]] = static_cast<int32_t>(index_of(absent[i]));
    ++kept_of_[layer];
    ++filled_;
  }
  return placements;
}

void ExpertPolicy::Resize(int64_t slots) {
  for (int64_t slot = slots; slot < this->slots(); ++slot) Vacate(static_cast<int32_t>(slot));
  owners_.resize(slots, kNone);
}

void ExpertPolicy::Vacate(int32_t slot) {
  if (owners_[slot] == kNone) return;
  slot_of_[owners_[slot]] = kNone;
  --kept_of_[owners_[slot] / experts_];
  --filled_;
  owners_[slot] = kNone;
}

}  // namespace ballast
