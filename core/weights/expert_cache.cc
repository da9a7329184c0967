#include "core/weights/expert_cache.h"

#include <algorithm>
#include <numeric>

namespace ballast {

ExpertCache::Claim::Claim(ExpertCache& cache, size_t mixture, std::span<const int32_t> experts,
                          std::span<const int32_t> passing)
    : cache_(cache), lock_(cache.mutex_), mixture_(mixture), arrived_(experts.size()) {
  const auto layer = static_cast<int64_t>(mixture);
  cache.GrowFor(std::ranges::count_if(experts, [&](int32_t expert) {
    return cache.policy_.SlotOf(layer, expert) == ExpertPolicy::kNone &&
           std::ranges::count(passing, expert) == 0;
  }));
  placements_ = cache.policy_.Place(layer, experts, passing);
}

ExpertCache::Claim::~Claim() {
  if (std::ranges::all_of(placements_, &ExpertPolicy::Placement::hit)) return;
  for (size_t i = 0; i < placements_.size(); ++i) {
    const ExpertPolicy::Placement& placement = placements_[i];
    if (!placement.hit && !arrived_[i] && placement.slot != ExpertPolicy::kNone)
      cache_.policy_.Vacate(placement.slot);
  }
  cache_.Recount(std::ranges::count(arrived_, true) * cache_.stored_bytes_[mixture_]);
}

ExpertCache::ExpertCache(const Terms& terms)
    : memory_(terms.memory),
      layout_(terms.layout),
      device_(terms.device),
      computes_(terms.computes),
      policy_(std::ssize(layout_.mixtures), layout_.experts) {
  for (size_t mixture = 0; mixture < layout_.mixtures.size(); ++mixture) {
    const ExpertSizes own(StackOf(mixture, ExpertMatrix::kUp), StackOf(mixture, ExpertMatrix::kDown),
                          layout_.experts);
    stored_bytes_.push_back(own.stored);
    largest_.Cover(own);
    if (Stays(mixture)) staying_slots_ += layout_.experts;
  }
  // The addition keeps a fraction that stands for a whole number of experts from being rounded down.
  most_slots_ =
      staying_slots_ +
      static_cast<int64_t>(static_cast<double>(total() - staying_slots_) * (1 - terms.offload) + 1e-6);
  charges_.reserve(most_slots_);
}

ExpertCache::~ExpertCache() {
  if (counters_) counters_->evicted += resident_bytes_;
}

const Matrix& ExpertCache::StackOf(size_t mixture, ExpertMatrix matrix) const {
  const ExpertStacks& stacks = layout_.mixtures[mixture];
  return layout_.weights[matrix == ExpertMatrix::kUp ? stacks.up : stacks.down].matrix;
}

bool ExpertCache::Stays(size_t mixture) const {
  return computes_ && layout_.weights[layout_.mixtures[mixture].up].stays;
}

void ExpertCache::Note(size_t mixture, std::span<const int32_t> chosen, int64_t per_token) {
  const std::scoped_lock lock(mutex_);
  policy_.Note(static_cast<int64_t>(mixture), chosen, per_token);
}

std::unique_ptr<RoutedExperts> ExpertCache::Route(size_t mixture, std::span<const int32_t> chosen,
                                                  int64_t per_token, std::span<const int32_t> experts) {
  Note(mixture, chosen, per_token);
  std::unique_ptr<RoutedExperts> routed = Bring(mixture, experts);
  int64_t misses = 0;
  for (size_t i = 0; i < experts.size(); ++i) misses += routed->resident(i) ? 0 : 1;
  counters_->expert_hits += std::ssize(experts) - misses;
  counters_->expert_misses += misses;
  counters_->expert_paged_in += misses * stored_bytes_[mixture];
  return routed;
}

void ExpertCache::AddSlot(Reservation charge) {
  const int64_t slots = policy_.slots() + 1;
  ResizeSlots(slots);
  charges_.push_back(std::move(charge));
  policy_.Resize(slots);
  kept_bytes_ = std::max<int64_t>(Footprint(slots) - staying_bytes(), 0);
}

void ExpertCache::GrowFor(int64_t absent) {
  while (policy_.empty_slots() < absent && policy_.slots() < most_slots_) {
    const int64_t grown = Footprint(policy_.slots() + 1);
    if (grown - staying_bytes() > limit_) return;
    std::optional<Reservation> charge = TryCharge(grown - Footprint(policy_.slots()));
    if (!charge) return;
    AddSlot(std::move(*charge));
  }
}

void ExpertCache::Limit(int64_t bytes) {
  limit_ = std::max<int64_t>(bytes, 0);
  if (kept_bytes_ <= limit_) return;
  const std::scoped_lock lock(mutex_);
  // The last slots go, whatever is in them. A hot expert then takes a cold one's place at its next use, which
  // costs one read and spares moving memory here.
  int64_t slots = policy_.slots();
  while (slots > staying_slots_ && Footprint(slots) - staying_bytes() > limit_) --slots;
  policy_.Resize(slots);
  ResizeSlots(slots);
  charges_.resize(slots);
  kept_bytes_ = Footprint(slots) - staying_bytes();
  Recount(0);
}

void ExpertCache::Recount(int64_t bytes_read) {
  int64_t bytes = 0;
  for (int64_t layer = 0; layer < std::ssize(stored_bytes_); ++layer)
    bytes += policy_.KeptOf(layer) * stored_bytes_[layer];
  counters_->paged_in += bytes_read;
  counters_->evicted += resident_bytes_.exchange(bytes) + bytes_read - bytes;
  resident_experts_ = policy_.slots() - policy_.empty_slots();
}

void ExpertCache::Load(size_t mixture, std::span<const int32_t> experts) {
  const std::unique_ptr<RoutedExperts> routed = Bring(mixture, experts);
  for (size_t i = 0; i < experts.size(); ++i) {
    for (const ExpertMatrix matrix : {ExpertMatrix::kUp, ExpertMatrix::kDown})
      routed->ForEachSlice(i, matrix, [](const WeightSlice& /*slice*/) {});
  }
}

void ExpertCache::LoadStaying() {
  for (int64_t slot = 0; slot < staying_slots_; ++slot) {
    Reservation charge = memory_.Charge(Purpose::kWeights, Footprint(slot + 1) - Footprint(slot), device_);
    const std::scoped_lock lock(mutex_);
    AddSlot(std::move(charge));
  }
  std::vector<int32_t> all(layout_.experts);
  std::iota(all.begin(), all.end(), 0);
  for (size_t mixture = 0; mixture < layout_.mixtures.size(); ++mixture) {
    if (!Stays(mixture)) continue;
    Load(mixture, all);
    const std::scoped_lock lock(mutex_);
    policy_.Favour(static_cast<int64_t>(mixture));
  }
}

void ExpertCache::LoadShare() {
  int64_t layers_left = (total() - staying_slots_) / layout_.experts;
  for (size_t mixture = 0; mixture < layout_.mixtures.size(); ++mixture) {
    if (Stays(mixture)) continue;
    std::vector<int32_t> absent;
    {
      const std::scoped_lock lock(mutex_);
      GrowFor(total());
      const int64_t room = CeilDiv(policy_.empty_slots(), layers_left--);
      for (int32_t expert = 0; expert < layout_.experts && std::ssize(absent) < room; ++expert) {
        if (policy_.SlotOf(static_cast<int64_t>(mixture), expert) == ExpertPolicy::kNone)
          absent.push_back(expert);
      }
    }
    Load(mixture, absent);
  }
}

void ExpertCache::AddTo(ModelPaging& report) const {
  if (!computes_) return;
  report.experts += total();
  report.resident_experts += resident_experts_;
}

void ExpertCache::Locate(size_t mixture, LayerResidency& layer) const {
  layer.expert_bytes = stored_bytes_[mixture];
  layer.experts.resize(layout_.experts, kDisk);
  for (int32_t expert = 0; expert < layout_.experts; ++expert) {
    if (policy_.SlotOf(static_cast<int64_t>(mixture), expert) != ExpertPolicy::kNone)
      layer.experts[expert] = device_;
  }
}

}  // namespace ballast
