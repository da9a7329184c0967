#include "core/state/activation_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ballast {

void ActivationCache::SetCapacity(int64_t bytes, DeviceId device) {
  Shelf& shelf = shelves_[device];
  capacity_ += bytes - std::exchange(shelf.capacity, bytes);
  while (shelf.bytes > bytes) Evict(std::prev(shelf.items.end()));
}

BlockPtr ActivationCache::FindBlock(const Digest& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? nullptr : found->second->block;
}

std::optional<Reservation> ActivationCache::MakeRoom(Shelf& shelf, int64_t bytes, int64_t own, Entry entry,
                                                     const std::optional<Digest>& spared) {
  if (bytes > shelf.capacity) return std::nullopt;
  while (true) {
    if (shelf.bytes + bytes <= shelf.capacity) {
      if (std::optional<Reservation> charge = memory_.TryReserve(Purpose::kCache, own, false)) return charge;
    }
    if (shelf.items.empty() || shelf.items.back().key == spared) return std::nullopt;
    if (entry == Entry::kOnlyIfRoom && shelf.items.back().use != SnapshotUse::kGuess) return std::nullopt;
    Evict(std::prev(shelf.items.end()));
  }
}

bool ActivationCache::AddBlock(const Digest& key, const std::optional<Digest>& parent,
                               const CacheOwner& owner, BlockPtr block, Entry entry) {
  if (index_.contains(key)) return true;
  if (!block->resident() || (parent && !index_.contains(*parent))) return false;
  const int64_t bytes = BlockBytes(block->shape());
  Shelf& shelf = shelves_[block->shape().home()];
  std::optional<Reservation> charge =
      MakeRoom(shelf, bytes, bytes - block->shape().block_charge(), entry, parent);
  if (!charge) return false;
  block->AddCacheHolds(1);
  Insert(
      parent ? std::next(index_.at(*parent)) : shelf.items.begin(),
      {.charge = std::move(*charge), .key = key, .owner = owner, .block = std::move(block), .bytes = bytes});
  return true;
}

void ActivationCache::Touch(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  found->second->used = Clock::now();
  Items& items = shelves_[found->second->device()].items;
  items.splice(items.begin(), items, found->second);
}

bool ActivationCache::AddSnapshot(const Digest& key, const CacheOwner& owner, BlockPtr block, SnapshotUse use,
                                  Entry entry) {
  const bool guess = use == SnapshotUse::kGuess;
  if (index_.contains(key)) {
    if (!guess) KeepSnapshot(key, use);
    return true;
  }
  if (!AddBlock(key, std::nullopt, owner, std::move(block), guess ? Entry::kOnlyIfRoom : entry)) return false;
  if (guess) {
    MakeGuess(index_.at(key));
  } else {
    index_.at(key)->use = use;
  }
  return true;
}

bool ActivationCache::HasRoomForGuess(const BlockShape& shape) const {
  const auto found = shelves_.find(shape.home());
  if (found == shelves_.end()) return false;
  const Shelf& shelf = found->second;
  int64_t room = shelf.capacity - shelf.bytes;
  for (auto item = shelf.items.rbegin(); item != shelf.items.rend() && item->use == SnapshotUse::kGuess;
       ++item)
    room += item->bytes;
  return room >= BlockBytes(shape);
}

void ActivationCache::KeepSnapshot(const Digest& key, SnapshotUse use) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  found->second->use = std::max(found->second->use, use);
  Touch(key);
}

void ActivationCache::DemoteSnapshot(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  const SnapshotUse use = found->second->use;
  if (use != SnapshotUse::kShared && use != SnapshotUse::kGuess) MakeGuess(found->second);
}

void ActivationCache::DropProgress(const Digest& key) {
  const auto found = index_.find(key);
  if (found != index_.end() && found->second->use == SnapshotUse::kProgress) Evict(found->second);
}

// It becomes the newest of the guesses.
void ActivationCache::MakeGuess(Items::iterator item) {
  Items& items = shelves_[item->device()].items;
  const auto last_other = std::find_if(items.rbegin(), items.rend(),
                                       [](const Item& each) { return each.use != SnapshotUse::kGuess; });
  items.splice(last_other.base(), items, item);
  item->use = SnapshotUse::kGuess;
}

void ActivationCache::CountPrefix(bool hit) { ++(hit ? stats_[0].hits : stats_[0].misses); }

const CachedResult* ActivationCache::FindResult(const Digest& key) {
  const auto found = index_.find(key);
  ++(found == index_.end() ? stats_[1].misses : stats_[1].hits);
  if (found == index_.end()) return nullptr;
  Touch(key);
  return &found->second->result;
}

void ActivationCache::AddResult(const Digest& key, const CacheOwner& owner, std::span<const int32_t> ids,
                                std::span<const float> values, Entry entry) {
  if (index_.contains(key)) return;
  const int64_t bytes = ResultBytes(std::ssize(ids) + std::ssize(values));
  Shelf& shelf = shelves_[kHost];
  if (std::optional<Reservation> charge = MakeRoom(shelf, bytes, bytes, entry, std::nullopt)) {
    Insert(shelf.items.begin(), {.charge = std::move(*charge),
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
  Shelf& shelf = shelves_[item.device()];
  shelf.bytes += item.bytes;
  const auto placed = shelf.items.insert(before, std::move(item));
  index_[placed->key] = placed;
}

void ActivationCache::Evict(Items::iterator item) {
  CacheStats& stats = StatsOf(*item);
  stats.bytes -= item->bytes;
  --stats.entries;
  ++stats.evictions;
  if (item->block.use_count() > 1) item->block->AddCacheHolds(-1);
  index_.erase(item->key);
  Shelf& shelf = shelves_[item->device()];
  shelf.bytes -= item->bytes;
  shelf.items.erase(item);
}

void ActivationCache::DropIf(const std::function<bool(const Item&)>& doomed) {
  for (auto& [device, shelf] : shelves_) {
    for (auto next = shelf.items.begin(); next != shelf.items.end();) {
      const auto item = next++;
      if (doomed(*item)) Evict(item);
    }
  }
}

void ActivationCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  DropIf([&](const Item& item) { return item.owner.name == name && item.owner.weights != weights; });
}

void ActivationCache::DropUnusedSince(Clock::time_point time, DeviceId device) {
  DropIf([&](const Item& item) { return item.used < time && item.device() == device; });
}

void ActivationCache::Clear() {
  DropIf([](const Item& /*item*/) { return true; });
}

void ActivationCache::DropSpilled() {
  DropIf([](const Item& item) { return item.block && !item.block->resident(); });
}

CacheStats ActivationCache::stats(CacheKind kind) const {
  CacheStats stats = stats_[static_cast<size_t>(kind)];
  stats.capacity = capacity_;
  return stats;
}

// A block that others hold too is counted by them. Every item's bookkeeping is on the host.
int64_t ActivationCache::Reclaimable(DeviceId device) const {
  int64_t bytes = 0;
  for (const auto& [home, shelf] : shelves_) {
    for (const Item& item : shelf.items) {
      if (device == kHost) bytes += item.charge.bytes();
      if (device == home && item.block.use_count() == 1) bytes += item.bytes - item.charge.bytes();
    }
  }
  return bytes;
}

bool ActivationCache::Reclaim(int64_t bytes, DeviceId device) {
  for (auto& [home, shelf] : shelves_) {
    if (shelf.items.empty() || (home != device && device != kHost)) continue;
    for (const int64_t target = shelf.bytes - bytes; !shelf.items.empty() && shelf.bytes > target;)
      Evict(std::prev(shelf.items.end()));
    return true;
  }
  return false;
}

}  // namespace ballast
