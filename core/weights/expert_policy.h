#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

namespace ballast {

// Decides which of a model's experts have the slots of a cache. It does no I/O, and is not thread-safe.
//
// Every token visits every layer, so under LRU a small cache hits nothing. Here each expert has a heat: how
// often it has been chosen, with each token counting kDecay times as much as the next. An absent expert takes
// the slot of the coldest one if it is hotter itself, and otherwise is used without being kept.
class ExpertPolicy {
 public:
  static constexpr float kDecay = 0.98F;
  static constexpr int32_t kNone = -1;

  struct Placement {
    int32_t expert = 0;
    int32_t slot = kNone;  // kNone if it is not to be kept.
    bool hit = false;      // The slot has it already.
  };

  // It starts with no slots.
  ExpertPolicy(int64_t layers, int64_t experts);

  // Records one layer's routing. `chosen` has `per_token` experts for each token, the oldest token first.
  void Note(int64_t layer, std::span<const int32_t> chosen, int64_t per_token);
  // Finds places for distinct experts of a layer that are needed together, so none displaces another. Those
  // that are `passing` get no slot that they do not have.
  std::vector<Placement> Place(int64_t layer, std::span<const int32_t> experts,
                               std::span<const int32_t> passing = {});
  // Makes a layer's experts hotter than any other, for good.
  void Favour(int64_t layer);

  int64_t slots() const { return std::ssize(owners_); }
  int64_t empty_slots() const { return slots() - filled_; }
  // Adds empty slots, or takes away the last ones with their experts.
  void Resize(int64_t slots);
  // Empties a slot, as when its expert could not be read.
  void Vacate(int32_t slot);

  // This alone may be called while another thread uses the policy.
  int32_t SlotOf(int64_t layer, int32_t expert) const { return slot_of_[layer * experts_ + expert]; }
  // How many of a layer's experts have a slot.
  int64_t KeptOf(int64_t layer) const { return kept_of_[layer]; }

 private:
  // Up to `count` slots that hold none of `needed`, the empty and then the coldest first.
  std::vector<int32_t> Coldest(int64_t count, std::span<const Placement> needed) const;
  float HeatOfSlot(int32_t slot) const;

  const int64_t experts_;
  std::vector<float> heat_;                    // By layer, and then expert.
  std::vector<std::atomic<int32_t>> slot_of_;  // Likewise.
  std::vector<int32_t> owners_;                // For each slot, its expert's index in those.
  std::vector<int32_t> kept_of_;
  int64_t filled_ = 0;
};

}  // namespace ballast
