#include "core/cache/state_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace ballast {
namespace {

constexpr int64_t kItemBytes = 2 * kKiB;  // With two copies of the longest name.

void AddCacheHolds(const SequenceState& state, int count) {
  for (const BlockPtr& block : state.blocks()) {
    if (block) block->AddCacheHolds(count);
  }
}

}  // namespace

StateCache::StateCache(MemoryManager& memory, SpillFolder& spills, ActivationCache& prefixes)
    : memory_(memory), spills_(spills), prefixes_(prefixes) {
  memory_.AddReclaimer(disk_, MemoryManager::Holding::kCommitted, kDisk);
}

StateCache::~StateCache() { memory_.RemoveReclaimer(disk_); }

void StateCache::SetCapacity(int64_t bytes) {
  stats_.capacity = bytes;
  // The states on disk may keep a MiB of bookkeeping even if the capacity is 0.
  while (stats_.bytes > bytes && (stats_.bytes > kMiB || std::ranges::any_of(items_, &Item::resident)))
    Reclaim(1);
}

void StateCache::Put(const ConversationName& name, const CacheOwner& owner, SequenceState state) {
  Drop(name);
  std::optional<Reservation> bookkeeping = memory_.TryReserve(
      Purpose::kCache, kItemBytes + std::ssize(state.blocks()) * state.shape().bookkeeping_bytes(), true);
  if (!bookkeeping) return;
  AddCacheHolds(state, 1);
  ++stats_.entries;
  const int64_t resident = state.resident_bytes();
  stats_.bytes += resident + bookkeeping->bytes();
  const auto item = index_[name] = items_.insert(
      items_.end(), {std::move(*bookkeeping), name, owner, std::move(state), Clock::now(), resident});
  if (resident + item->bookkeeping.bytes() > stats_.capacity)
    SpillOrDrop(item);  // Rather than flush the others first.
  SetCapacity(stats_.capacity);
}

std::optional<SequenceState> StateCache::Take(const ConversationName& name, const CacheOwner& owner) {
  const auto found = index_.find(name);
  const bool hit = found != index_.end() && found->second->owner.weights == owner.weights;
  ++(hit ? stats_.hits : stats_.misses);
  if (hit) return Remove(found->second);
  Drop(name);
  return std::nullopt;
}

SequenceState StateCache::Remove(Items::iterator item) {
  SequenceState state = std::move(item->state);
  AddCacheHolds(state, -1);
  --stats_.entries;
  stats_.bytes -= item->resident + item->bookkeeping.bytes();
  index_.erase(item->name);
  items_.erase(item);
  return state;
}

void StateCache::Drop(const ConversationName& name) {
  if (const auto found = index_.find(name); found != index_.end()) Remove(found->second);
}

void StateCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  for (auto next = items_.begin(); next != items_.end();) {
    const auto item = next++;
    if (item->owner.name == name && item->owner.weights != weights) Remove(item);
  }
}

void StateCache::SpillOrDrop(Items::iterator item) {
  ++stats_.evictions;
  stats_.bytes -= std::exchange(item->resident, 0);
  // One that the disk could not hold anyway takes no other's place there.
  const bool may_fit = item->state.resident_bytes() <= spills_.Obtainable();
  item->moving = true;
  const bool spilled = may_fit && std::ranges::all_of(item->state.blocks(), [&](const BlockPtr& block) {
                         return !block || !block->resident() || block->Spill(spills_);
                       });
  item->moving = false;
  prefixes_.DropSpilled();
  if (!spilled) Remove(item);
}

void StateCache::SpillUnusedSince(Clock::time_point time) {
  while (true) {
    const auto item = std::ranges::find_if(items_, &Item::resident);
    if (item == items_.end() || item->used >= time) return;
    SpillOrDrop(item);
  }
}

StatePlace StateCache::PlaceOf(const ConversationName& name) const {
  const auto found = index_.find(name);
  if (found == index_.end()) return StatePlace::kNowhere;
  return found->second->state.spilled() ? StatePlace::kOnDisk : StatePlace::kInMemory;
}

int64_t StateCache::Reclaimable() const { return stats_.bytes; }

bool StateCache::Reclaim(int64_t /*bytes*/) {
  if (items_.empty()) return false;
  if (const auto item = std::ranges::find_if(items_, &Item::resident); item != items_.end()) {
    SpillOrDrop(item);
  } else {
    Remove(items_.begin());
  }
  return true;
}

int64_t StateCache::DiskReclaimer::Reclaimable() const {
  int64_t bytes = 0;
  for (const Item& item : cache_.items_) {
    if (item.moving) continue;
    bytes += item.state.shape().block_charge() *
             std::ranges::count_if(item.state.blocks(),
                                   [](const BlockPtr& block) { return block && !block->resident(); });
  }
  return bytes;
}

bool StateCache::DiskReclaimer::Reclaim(int64_t /*bytes*/) {
  const auto item = std::ranges::find_if(
      cache_.items_, [](const Item& each) { return !each.moving && each.state.spilled(); });
  if (item == cache_.items_.end()) return false;
  cache_.Remove(item);
  return true;
}

}  // namespace ballast
