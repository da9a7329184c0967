#include "core/state/state_cache.h"

#include <algorithm>
#include <ranges>

#include "core/base/units.h"

namespace ballast {
namespace {

constexpr int64_t kItemBytes = 2 * kKiB;  // With two copies of the longest name.

void AddCacheHolds(const SequenceState& state, int count) {
  for (const BlockPtr& block : state.blocks()) block->AddCacheHolds(count);
}

}  // namespace

StateCache::StateCache(MemoryManager& memory, SpillFolder& spills, ActivationCache& prefixes)
    : memory_(memory), spills_(spills), prefixes_(prefixes) {}

void StateCache::SetCapacity(int64_t bytes, DeviceId device) {
  stats_.capacity += bytes - std::exchange(tiers_[device].capacity, bytes);
  Enforce();
}

void StateCache::Enforce() {
  bool moved = false;
  // The GPUs first, since they spill to the host.
  for (auto& [device, tier] : tiers_ | std::views::reverse) {
    for (auto item = items_.begin(); item != items_.end() && tier.bytes > tier.capacity;) {
      moved = moved || item->on(device) > 0;
      item = item->on(device) > 0 ? SpillOrDrop(item, device) : std::next(item);
    }
    // The states on disk may keep a MiB of bookkeeping even if the capacity is 0.
    while (tier.bytes > std::max(tier.capacity, kMiB)) Remove(items_.begin());
  }
  if (moved) prefixes_.DropSpilled();
}

void StateCache::Count(const Item& item, int64_t sign) {
  const int64_t on_host = item.in_ram + item.bookkeeping.bytes();
  tiers_[kHost].bytes += sign * on_host;
  tiers_[item.state.layout().home()].bytes += sign * item.on_gpu;
  stats_.bytes += sign * (on_host + item.on_gpu);
}

void StateCache::Recount(Item& item) {
  const DeviceId home = item.state.layout().home();
  Count(item, -1);
  item.in_ram = item.state.bytes_on(kHost);
  item.on_gpu = home == kHost ? 0 : item.state.bytes_on(home);
  Count(item, 1);
}

void StateCache::Put(const ConversationName& name, const CacheOwner& owner, SequenceState state) {
  Drop(name);
  std::optional<Reservation> bookkeeping =
      memory_.TryReserve(Purpose::kCache, kItemBytes + state.bookkeeping_bytes(), /*displace=*/true);
  if (!bookkeeping) return;
  AddCacheHolds(state, 1);
  ++stats_.entries;
  const DeviceId home = state.layout().home();
  const auto item = index_[name] =
      items_.insert(items_.end(), {std::move(*bookkeeping), name, owner, std::move(state), Clock::now()});
  Count(*item, 1);
  Recount(*item);

  // One that is too large for a tier leaves it, rather than flush the others first.
  for (const DeviceId device : {home, kHost}) {
    if (!index_.contains(name) || item->on(device) == 0 ||
        item->on(device) + item->bookkeeping.bytes() <= tiers_[device].capacity)
      continue;
    SpillOrDrop(item, device);
    prefixes_.DropSpilled();
  }
  Enforce();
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
  Count(*item, -1);
  SequenceState state = std::move(item->state);
  AddCacheHolds(state, -1);
  --stats_.entries;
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

StateCache::Items::iterator StateCache::SpillOrDrop(Items::iterator item, DeviceId from) {
  ++stats_.evictions;
  item->moving = true;
  // One that the tiers below could not hold anyway takes no other's place there.
  const bool spilled = spills_.CanTake(item->state.bytes_on(from), from) &&
                       std::ranges::all_of(item->state.blocks(), [&](const BlockPtr& block) {
                         return block->place() != from || block->Spill(spills_);
                       });
  item->moving = false;
  Recount(*item);
  const auto next = std::next(item);
  if (!spilled) Remove(item);
  return next;
}

void StateCache::SpillUnusedSince(Clock::time_point time, DeviceId device) {
  for (auto item = items_.begin(); item != items_.end() && item->used < time;)
    item = item->on(device) > 0 ? SpillOrDrop(item, device) : std::next(item);
  prefixes_.DropSpilled();
  Enforce();
}

StatePlace StateCache::PlaceOf(const ConversationName& name) const {
  const auto found = index_.find(name);
  if (found == index_.end()) return StatePlace::kNowhere;
  return found->second->state.bytes_on(kDisk) > 0 ? StatePlace::kOnDisk : StatePlace::kInMemory;
}

int64_t StateCache::Reclaimable(DeviceId device) const {
  if (device != kDisk) return tiers_.contains(device) ? tiers_.at(device).bytes : 0;
  int64_t bytes = 0;
  for (const Item& item : items_) bytes += item.moving ? 0 : item.state.bytes_on(kDisk);
  return bytes;
}

bool StateCache::Reclaim(int64_t /*bytes*/, DeviceId device) {
  const auto item = std::ranges::find_if(items_, [&](const Item& each) {
    return !each.moving && (device == kDisk ? each.state.bytes_on(kDisk) : each.on(device)) > 0;
  });
  if (item == items_.end()) {
    if (device != kHost || items_.empty()) return false;
    Remove(items_.begin());  // For its bookkeeping.
  } else if (device == kDisk) {
    Remove(item);
  } else {
    SpillOrDrop(item, device);
    prefixes_.DropSpilled();
  }
  return true;
}

}  // namespace ballast
