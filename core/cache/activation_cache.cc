#include "core/cache/activation_cache.h"

#include <ranges>
#include <utility>

namespace ballast {

void ActivationCache::SetCapacity(int64_t bytes) {
  capacity_ = bytes;
  while (this->bytes() > capacity_) Evict(std::prev(items_.end()));
}

BlockPtr ActivationCache::FindBlock(const Digest& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : found->second->block;
}

std::optional<Reservation> ActivationCache::MakeRoom(int64_t bytes, int64_t own, Entry entry,
                                                     const std::optional<Digest>& spared) {
  if (bytes > capacity_) return std::nullopt;
  while (true) {
    if (this->bytes() + bytes <= capacity_) {
      if (std::optional<Reservation> charge = memory_.TryReserve(Purpose::kCache, own, false)) return charge;
    }
    if (entry == Entry::kOnlyIfRoom || items_.empty() || items_.back().key == spared) return std::nullopt;
    Evict(std::prev(items_.end()));
  }
}

bool ActivationCache::AddBlock(const Digest& key, const std::optional<Digest>& parent,
                               const CacheOwner& owner, BlockPtr block, Entry entry) {
  if (index_.contains(key)) return true;
  if (!block->resident() || (parent && !index_.contains(*parent))) return false;
  const int64_t bytes = BlockBytes(block->shape());
  std::optional<Reservation> charge = MakeRoom(bytes, bytes - block->shape().block_charge(), entry, parent);
  if (!charge) return false;
  block->AddCacheHolds(1);
  Insert(
      parent ? std::next(index_.at(*parent)) : items_.begin(),
      {.charge = std::move(*charge), .key = key, .owner = owner, .block = std::move(block), .bytes = bytes});
  return true;
}

void ActivationCache::Touch(std::span<const Digest> keys) {
  const Clock::time_point now = Clock::now();
  for (const Digest& key : keys | std::views::reverse) {
    const auto found = index_.find(key);
    if (found == index_.end()) continue;
    found->second->used = now;
    items_.splice(items_.begin(), items_, found->second);
  }
}

void ActivationCache::CountPrefix(bool hit) { ++(hit ? stats_[0].hits : stats_[0].misses); }

const CachedResult* ActivationCache::FindResult(const Digest& key) {
  const auto found = index_.find(key);
  ++(found == index_.end() ? stats_[1].misses : stats_[1].hits);
  if (found == index_.end()) return nullptr;
  Touch({&key, 1});
  return &found->second->result;
}

void ActivationCache::AddResult(const Digest& key, const CacheOwner& owner, std::span<const int32_t> ids,
                                std::span<const float> values, Entry entry) {
  if (index_.contains(key)) return;
  const int64_t bytes = ResultBytes(std::ssize(ids) + std::ssize(values));
  if (std::optional<Reservation> charge = MakeRoom(bytes, bytes, entry, std::nullopt)) {
    Insert(items_.begin(), {.charge = std::move(*charge),
                            .key = key,
                            .owner = owner,
                            .result = {{ids.begin(), ids.end()}, {values.begin(), values.end()}},
                            .bytes = bytes});
  }
}

void ActivationCache::Insert(Items::iterator before, Item item) {
  item.used = Clock::now();
  StatsOf(item).bytes += item.bytes;
  ++StatsOf(item).entries;
  const auto placed = items_.insert(before, std::move(item));
  index_[placed->key] = placed;
}

void ActivationCache::Evict(Items::iterator item) {
  CacheStats& stats = StatsOf(*item);
  stats.bytes -= item->bytes;
  --stats.entries;
  ++stats.evictions;
  if (item->block.use_count() > 1) item->block->AddCacheHolds(-1);
  index_.erase(item->key);
  items_.erase(item);
}

void ActivationCache::DropIf(const std::function<bool(const Item&)>& doomed) {
  for (auto next = items_.begin(); next != items_.end();) {
    const auto item = next++;
    if (doomed(*item)) Evict(item);
  }
}

void ActivationCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  DropIf([&](const Item& item) { return item.owner.name == name && item.owner.weights != weights; });
}

void ActivationCache::DropUnusedSince(Clock::time_point time) {
  DropIf([&](const Item& item) { return item.used < time; });
}

void ActivationCache::DropSpilled() {
  DropIf([](const Item& item) { return item.block && !item.block->resident(); });
}

CacheStats ActivationCache::stats(CacheKind kind) const {
  CacheStats stats = stats_[static_cast<size_t>(kind)];
  stats.capacity = capacity_;
  return stats;
}

// A block that others hold too is counted by them.
int64_t ActivationCache::Reclaimable() const {
  int64_t bytes = 0;
  for (const Item& item : items_) bytes += item.block.use_count() > 1 ? item.charge.bytes() : item.bytes;
  return bytes;
}

bool ActivationCache::Reclaim(int64_t bytes) {
  if (items_.empty()) return false;
  for (const int64_t target = this->bytes() - bytes; !items_.empty() && this->bytes() > target;)
    Evict(std::prev(items_.end()));
  return true;
}

}  // namespace ballast
