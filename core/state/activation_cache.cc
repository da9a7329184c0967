#include "core/state/activation_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ballast {

void ActivationCache::SetCapacity(int64_t bytes, DeviceId device) {
  Shelf& shelf = shelves_[device];
  capacity_ += bytes - std::exchange(shelf.capacity, bytes);
  while (shelf.bytes > bytes) Evict(shelf.NextToLeave());
}

BlockPtr ActivationCache::FindBlock(const Digest& key) const {
  const auto found = index_.find(key);
  if (found == index_.end() || !found->second->block) return nullptr;
  MarkLent(*found->second);
  return found->second->block;
}

void ActivationCache::MarkLent(Item& item) const {
  MarkUnshared(item, false);
  lent_.insert(&item);
}

void ActivationCache::MarkUnshared(Item& item, bool unshared) const {
  if (std::exchange(item.unshared, unshared) == unshared) return;
  shelves_.at(item.device()).unshared_bytes += (unshared ? 1 : -1) * item.block->shape().block_charge();
}

std::optional<Reservation> ActivationCache::MakeRoom(Shelf& shelf, int64_t bytes, int64_t own, Entry entry,
                                                     const std::optional<Digest>& spared) {
  if (bytes > shelf.capacity) return std::nullopt;
  while (true) {
    if (shelf.bytes + bytes <= shelf.capacity) {
      if (std::optional<Reservation> charge = memory_.TryReserve(Purpose::kCache, own, false)) return charge;
    }
    if (shelf.empty() || shelf.NextToLeave()->key == spared) return std::nullopt;
    if (entry == Entry::kOnlyIfRoom && shelf.guesses.empty()) return std::nullopt;
    Evict(shelf.NextToLeave());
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
  const auto item = shelf.items.emplace(parent ? std::next(index_.at(*parent)) : shelf.items.begin(), *this);
  item->charge = std::move(*charge);
  item->key = key;
  item->owner = owner;
  item->block = std::move(block);
  item->bytes = bytes;
  Admit(item);
  return true;
}

void ActivationCache::Touch(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  found->second->used = Clock::now();
  Renew(found->second, found->second->use);
}

void ActivationCache::Renew(Items::iterator item, SnapshotUse use) {
  Shelf& shelf = shelves_[item->device()];
  Items& from = shelf.ListOf(*item);
  if (item->use == SnapshotUse::kGuess) shelf.guess_bytes -= item->bytes;
  item->use = use;
  if (use == SnapshotUse::kGuess) shelf.guess_bytes += item->bytes;
  Items& to = shelf.ListOf(*item);
  to.splice(to.begin(), from, item);
}

bool ActivationCache::AddSnapshot(const Digest& key, const CacheOwner& owner, BlockPtr block, SnapshotUse use,
                                  Entry entry) {
  const bool guess = use == SnapshotUse::kGuess;
  if (index_.contains(key)) {
    if (!guess) KeepSnapshot(key, use);
    return true;
  }
  if (!AddBlock(key, std::nullopt, owner, std::move(block), guess ? Entry::kOnlyIfRoom : entry)) return false;
  Renew(index_.at(key), use);
  return true;
}

bool ActivationCache::HasRoomForGuess(const BlockShape& shape) const {
  const auto found = shelves_.find(shape.home());
  if (found == shelves_.end()) return false;
  const Shelf& shelf = found->second;
  return shelf.capacity - shelf.bytes + shelf.guess_bytes >= BlockBytes(shape);
}

void ActivationCache::KeepSnapshot(const Digest& key, SnapshotUse use) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  found->second->used = Clock::now();
  Renew(found->second, std::max(found->second->use, use));
}

void ActivationCache::DemoteSnapshot(const Digest& key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return;
  const SnapshotUse use = found->second->use;
  if (use != SnapshotUse::kShared && use != SnapshotUse::kGuess) Renew(found->second, SnapshotUse::kGuess);
}

void ActivationCache::DropProgress(const Digest& key) {
  const auto found = index_.find(key);
  if (found != index_.end() && found->second->use == SnapshotUse::kProgress) Evict(found->second);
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
  std::optional<Reservation> charge = MakeRoom(shelf, bytes, bytes, entry, std::nullopt);
  if (!charge) return;
  const auto item = shelf.items.emplace(shelf.items.begin(), *this);
  item->charge = std::move(*charge);
  item->key = key;
  item->owner = owner;
  item->result = {{ids.begin(), ids.end()}, {values.begin(), values.end()}};
  item->bytes = bytes;
  Admit(item);
}

void ActivationCache::Admit(Items::iterator item) {
  StatsOf(*item).bytes += item->bytes;
  ++StatsOf(*item).entries;
  shelves_[item->device()].bytes += item->bytes;
  charged_bytes_ += item->charge.bytes();
  owners_.Add(item->owner, 1);
  index_[item->key] = item;
  if (!item->block) return;
  item->block->AddHolder(*item);
  MarkLent(*item);
}

void ActivationCache::Evict(Items::iterator item) {
  CacheStats& stats = StatsOf(*item);
  stats.bytes -= item->bytes;
  --stats.entries;
  ++stats.evictions;
  if (item->block.use_count() > 1) item->block->RemoveHolder(*item);
  MarkUnshared(*item, false);
  lent_.erase(&*item);
  charged_bytes_ -= item->charge.bytes();
  owners_.Add(item->owner, -1);
  index_.erase(item->key);
  Shelf& shelf = shelves_[item->device()];
  shelf.bytes -= item->bytes;
  if (item->use == SnapshotUse::kGuess) shelf.guess_bytes -= item->bytes;
  shelf.ListOf(*item).erase(item);
}

void ActivationCache::DropIf(const std::function<bool(const Item&)>& doomed) {
  for (auto next = index_.begin(); next != index_.end();) {
    const Items::iterator item = (next++)->second;
    if (doomed(*item)) Evict(item);
  }
}

void ActivationCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  if (!owners_.HasOthers(name, weights)) return;
  DropIf([&](const Item& item) { return item.owner.name == name && item.owner.weights != weights; });
}

void ActivationCache::DropUnusedSince(Clock::time_point time, DeviceId device) {
  DropIf([&](const Item& item) { return item.used < time && item.device() == device; });
}

void ActivationCache::Clear() {
  DropIf([](const Item& /*item*/) { return true; });
}

CacheStats ActivationCache::stats(CacheKind kind) const {
  CacheStats stats = stats_[static_cast<size_t>(kind)];
  stats.capacity = capacity_;
  return stats;
}

// A block that others hold too is counted by them. Every item's bookkeeping is on the host.
int64_t ActivationCache::Reclaimable(DeviceId device) const {
  for (auto next = lent_.begin(); next != lent_.end();) {
    Item& item = **next;
    MarkUnshared(item, item.block.use_count() == 1);
    // One that shares with another entry of a cache is told when that lets go.
    next = item.unshared || item.block->holders() > 1 ? lent_.erase(next) : std::next(next);
  }
  return (device == kHost ? charged_bytes_ : 0) +
         (shelves_.contains(device) ? shelves_.at(device).unshared_bytes : 0);
}

bool ActivationCache::Reclaim(int64_t bytes, DeviceId device) {
  for (auto& [home, shelf] : shelves_) {
    if (shelf.empty() || (home != device && device != kHost)) continue;
    for (const int64_t target = shelf.bytes - bytes; !shelf.empty() && shelf.bytes > target;)
      Evict(shelf.NextToLeave());
    return true;
  }
  return false;
}

}  // namespace ballast
