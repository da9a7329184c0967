#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/memory/memory_manager.h"
#include "core/weights/expert_policy.h"
#include "core/weights/expert_slices.h"
#include "core/weights/paging_counters.h"
#include "core/weights/weight_layout.h"
#include "core/weights/weight_slice.h"

namespace ballast {

enum class ExpertMatrix : uint8_t { kUp, kDown };

// The experts that one layer needs for one step, by their place in the list that was asked for. Those that
// were absent are on their way. End it before charging any memory, since until then their slots cannot be
// reclaimed.
class RoutedExperts {
 public:
  virtual ~RoutedExperts() = default;

  virtual bool resident(size_t index) const = 0;
  // Visits one matrix's slices in order. On the host, a resident expert can be visited at any time and from
  // any thread, and nothing is thrown. The others must be visited once each, in their order and kUp first.
  virtual void ForEachSlice(size_t index, ExpertMatrix matrix, const SliceVisitor& visit) = 0;
};

// The experts of one open model that are in one tier of memory, each in a slot. It has as many slots as its
// limit allows, takes them as it needs them, and fills them as the ExpertPolicy says. Layers are counted by
// their place in the layout's `mixtures`.
//
// One thread at a time routes and loads. The rest is thread-safe. Its lock comes after a pager's, and before
// the page pool's.
class ExpertCache {
 public:
  struct Terms {
    const WeightLayout& layout;  // It outlives the cache.
    MemoryManager& memory;
    DeviceId device = kHost;
    // The model computes on this tier. One that only feeds a GPU keeps nothing for good, and counts no hits.
    bool computes = true;
    double offload = 0;  // The fraction of the experts that is never kept.
  };

  ExpertCache(const ExpertCache&) = delete;
  ExpertCache& operator=(const ExpertCache&) = delete;
  virtual ~ExpertCache();

  // Call it before any other use.
  void CountIn(std::shared_ptr<PagingCounters> counters) { counters_ = std::move(counters); }

  // `chosen` has `per_token` experts for each token, and `experts` has each of those once.
  std::unique_ptr<RoutedExperts> Route(size_t mixture, std::span<const int32_t> chosen, int64_t per_token,
                                       std::span<const int32_t> experts);
  // Records a routing, without reading anything.
  virtual void Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token);

  // What the experts that stay take, and loading them under the caller's commitment of that much.
  int64_t staying_bytes() const { return Footprint(staying_slots_); }
  void LoadStaying();
  // Fills the slots that the limit allows, evenly over the layers.
  void LoadShare();

  // These three leave out the experts that stay. Limit() waits for a layer that is being computed.
  int64_t keepable_bytes() const { return Footprint(most_slots_) - staying_bytes(); }
  int64_t kept_bytes() const { return kept_bytes_; }
  void Limit(int64_t bytes);

  int64_t resident_bytes() const { return resident_bytes_; }
  bool whole() const { return resident_experts_ == total(); }
  void AddTo(ModelPaging& report) const;
  // Marks those of a layer that are here, or on their way. It does not wait for a layer that is being
  // computed.
  void Locate(size_t mixture, LayerResidency& layer) const;

 protected:
  // Holds the lock, and with it the slots of some experts of a layer.
  class Claim {
   public:
    // Those that are `passing` are given no slot.
    Claim(ExpertCache& cache, size_t mixture, std::span<const int32_t> experts,
          std::span<const int32_t> passing = {});
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    // Gives back the slots of those that have not arrived. Nothing may be writing to them.
    ~Claim();

    const std::vector<ExpertPolicy::Placement>& placements() const { return placements_; }
    // Calls visit(slice) for one matrix of one of them.
    template <typename Visit>
    void ForEachSlice(size_t index, ExpertMatrix matrix, const Visit& visit) const {
      ForEachExpertSlice(cache_.StackOf(mixture_, matrix), cache_.layout_.experts, placements_[index].expert,
                         visit);
    }
    int64_t layer() const { return cache_.layout_.mixtures[mixture_].layer; }
    // Says that one that was absent has been read whole.
    void Arrive(size_t index) { arrived_[index] = true; }

   private:
    ExpertCache& cache_;
    const std::scoped_lock<std::mutex> lock_;
    const size_t mixture_;
    std::vector<ExpertPolicy::Placement> placements_;
    std::vector<bool> arrived_;
  };

  explicit ExpertCache(const Terms& terms);

  // Starts to bring these experts of a layer.
  virtual std::unique_ptr<RoutedExperts> Bring(size_t mixture, std::span<const int32_t> experts) = 0;
  // What so many slots take.
  virtual int64_t Footprint(int64_t slots) const = 0;
  virtual void ResizeSlots(int64_t slots) = 0;
  // Charges memory that is free, or that can be freed without touching any model's share.
  virtual std::optional<Reservation> TryCharge(int64_t bytes) = 0;

  // The most over its layers.
  const ExpertSizes& sizes() const { return largest_; }
  int64_t most_slots() const { return most_slots_; }

  MemoryManager& memory_;

 private:
  int64_t total() const { return std::ssize(layout_.mixtures) * layout_.experts; }
  const Matrix& StackOf(size_t mixture, ExpertMatrix matrix) const;
  bool Stays(size_t mixture) const;
  void Load(size_t mixture, std::span<const int32_t> experts);
  // These three are called under the lock.
  void AddSlot(Reservation charge);
  void GrowFor(int64_t absent);
  void Recount(int64_t bytes_read);

  const WeightLayout& layout_;
  const DeviceId device_;
  const bool computes_;
  std::vector<int64_t> stored_bytes_;  // Of an expert of each layer.
  ExpertSizes largest_;
  int64_t staying_slots_ = 0;  // They are the first.
  int64_t most_slots_ = 0;
  std::shared_ptr<PagingCounters> counters_;
  std::atomic<int64_t> limit_ = 0;
  std::atomic<int64_t> kept_bytes_ = 0;
  std::atomic<int64_t> resident_bytes_ = 0;
  std::atomic<int64_t> resident_experts_ = 0;

  std::mutex mutex_;  // Guards what follows, and the slots' memory.
  ExpertPolicy policy_;
  std::vector<Reservation> charges_;  // What each slot adds.
};

}  // namespace ballast
