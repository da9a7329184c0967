#include "core/state/state_cache.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ballast {
namespace {

constexpr int64_t kItemBytes = 2 * kKiB;  // With two copies of the longest name.

}  // namespace

void StateCache::Item::Moved(const StateBlock& block, DeviceId from) {
  cache.CountBlock(*this, block.shape(), from, -1);
  cache.CountBlock(*this, block.shape(), block.place(), 1);
}

StateCache::~StateCache() {
  while (!items_.empty()) Remove(items_.begin()->second);
}

void StateCache::SetCapacity(int64_t bytes, DeviceId device) {
  stats_.capacity += bytes - std::exchange(tiers_[device].capacity, bytes);
  Enforce();
}

void StateCache::Enforce() {
  // The GPUs first, since they spill to the host.
  for (auto& [device, tier] : tiers_ | std::views::reverse) {
    if (device == kDisk) continue;
    while (StayingBytes(device) > tier.capacity && !tier.serials.empty()) Evict(*OldestOn(device), device);
    // The states on disk may keep a MiB of bookkeeping even if the capacity is 0.
    while (StayingBytes(device) > std::max(tier.capacity, kMiB)) Remove(items_.begin()->second);
  }
  Tend();
}

int64_t StateCache::StayingBytes(DeviceId device) const {
  return tiers_.at(device).bytes - (device == kHost ? leaving_bytes_ : 0);
}

void StateCache::CountBytes(DeviceId device, int64_t bytes) {
  tiers_[device].bytes += bytes;
  if (device != kDisk) stats_.bytes += bytes;
}

void StateCache::CountBlock(Item& item, const BlockShape& shape, DeviceId device, int64_t sign) {
  const int64_t bytes = sign * shape.block_charge(device);
  CountBytes(device, bytes);
  const bool leaves = device == kHost && item.departure > 0;
  if (leaves) leaving_bytes_ += bytes;
  item.bytes[device] += bytes;
  if (item.bytes[device] > 0) {
    if (!leaves) tiers_[device].serials.insert(item.serial);
  } else {
    item.bytes.erase(device);
    tiers_[device].serials.erase(item.serial);
  }
}

StateCache::Item* StateCache::OldestOn(DeviceId device) {
  for (const int64_t serial : tiers_[device].serials) {
    if (device != kDisk || serial != moving_) return &items_.at(serial);
  }
  return nullptr;
}

void StateCache::Put(const ConversationName& name, const CacheOwner& owner, SequenceState state) {
  Drop(name);
  std::optional<Reservation> bookkeeping =
      memory_.TryReserve(Purpose::kCache, kItemBytes + state.bookkeeping_bytes(), /*displace=*/true);
  if (!bookkeeping) return;
  const int64_t serial = ++serials_;
  Item& item = items_.try_emplace(serial, *this, serial).first->second;
  item.bookkeeping = std::move(*bookkeeping);
  item.name = name;
  item.owner = owner;
  item.state = std::move(state);
  index_[name] = &item;
  owners_.Add(owner, 1);
  ++stats_.entries;
  CountBytes(kHost, item.bookkeeping.bytes());
  for (const BlockPtr& block : item.state.blocks()) {
    block->AddHolder(item);
    CountBlock(item, block->shape(), block->place(), 1);
  }

  // One that is too large for a tier leaves it, rather than flush the others first.
  for (const DeviceId device : {item.state.layout().home(), kHost}) {
    if (items_.contains(serial) && item.departure == 0 && item.on(device) > 0 &&
        item.on(device) + item.bookkeeping.bytes() > tiers_[device].capacity)
      Evict(item, device);
  }
  Enforce();
}

std::optional<SequenceState> StateCache::Take(const ConversationName& name, const CacheOwner& owner) {
  const auto found = index_.find(name);
  const bool hit = found != index_.end() && found->second->owner.weights == owner.weights;
  ++(hit ? stats_.hits : stats_.misses);
  if (hit) return Remove(*found->second);
  Drop(name);
  return std::nullopt;
}

SequenceState StateCache::Remove(Item& item) {
  if (item.departure > 0) EndLeaving(item);
  SequenceState state = std::move(item.state);
  for (const BlockPtr& block : state.blocks()) {
    CountBlock(item, block->shape(), block->place(), -1);
    block->RemoveHolder(item);
  }
  CountBytes(kHost, -item.bookkeeping.bytes());
  --stats_.entries;
  owners_.Add(item.owner, -1);
  index_.erase(item.name);
  items_.erase(items_.find(item.serial));
  return state;
}

void StateCache::Drop(const ConversationName& name) {
  if (const auto found = index_.find(name); found != index_.end()) Remove(*found->second);
}

void StateCache::DropModel(const Digest& name, const std::optional<Digest>& weights) {
  if (!owners_.HasOthers(name, weights)) return;
  for (auto next = items_.begin(); next != items_.end();) {
    Item& item = (next++)->second;
    if (item.owner.name == name && item.owner.weights != weights) Remove(item);
  }
}

void StateCache::Evict(Item& item, DeviceId from) {
  ++stats_.evictions;
  if (from != kHost) {
    SpillOrDrop(item, from);
    return;
  }
  item.departure = ++departures_;
  leaving_[item.departure] = &item;
  leaving_bytes_ += item.on(kHost);
  tiers_[kHost].serials.erase(item.serial);
}

void StateCache::EndLeaving(Item& item) {
  if (written() == &item) writing_ = nullptr;
  leaving_.erase(std::exchange(item.departure, 0));
  leaving_bytes_ -= item.on(kHost);
}

bool StateCache::BeginWriting(Item& item) {
  moving_ = item.serial;
  std::vector<BlockTransfer::Copy> copies;
  // One that the disk could not hold anyway takes no other's place there.
  bool fits = spills_.CanTake(item.on(kHost), kHost);
  for (const BlockPtr& block : item.state.blocks()) {
    if (!fits || block->place() != kHost) continue;
    std::unique_ptr<SpillFile> file = spills_.Reserve(block->shape().block_charge(kDisk));
    fits = file != nullptr;
    if (fits) copies.push_back({block, std::make_shared<StateBlock>(block->shape(), std::move(file))});
  }
  moving_ = 0;
  if (fits) writing_ = std::make_unique<BlockTransfer>(spills_, std::move(copies));
  return fits;
}

void StateCache::EndWriting() {
  Item& item = *written();
  if (writing_->failed()) {
    Remove(item);
    return;
  }
  for (const auto& [block, copy] : std::exchange(writing_, nullptr)->End()) {
    if (!block->pinned()) block->SwapPlaces(*copy);
  }
}

void StateCache::Tend() {
  // A step that reads a block which it shares with the conversation ends before that block moves.
  if (writing_ && writing_->ended() && !writing_->InUse()) EndWriting();
  while (!writing_ && !leaving_.empty()) {
    Item& item = *leaving_.begin()->second;
    if (item.on(kHost) == 0) {
      EndLeaving(item);
    } else if (!BeginWriting(item)) {
      Remove(item);
    }
  }
}

bool StateCache::IsLeaving(const ConversationName& name) const {
  const auto found = index_.find(name);
  return found != index_.end() && found->second->departure > 0;
}

// What has been written already may be enough.
void StateCache::HurryFirstLeaver() {
  if (writing_) {
    EndWriting();
    return;
  }
  Item& item = *leaving_.begin()->second;
  EndLeaving(item);
  SpillOrDrop(item, kHost);
}

void StateCache::SpillOrDrop(Item& item, DeviceId from) {
  moving_ = item.serial;
  // One that the tiers below could not hold anyway takes no other's place there.
  const bool spilled = spills_.CanTake(item.on(from), from) &&
                       std::ranges::all_of(item.state.blocks(), [&](const BlockPtr& block) {
                         return block->place() != from || block->Spill(spills_);
                       });
  moving_ = 0;
  if (!spilled) Remove(item);
}

void StateCache::SpillUnusedSince(Clock::time_point time, DeviceId device) {
  for (Item* item = OldestOn(device); item != nullptr && item->used < time; item = OldestOn(device))
    Evict(*item, device);
  Enforce();
}

StatePlace StateCache::PlaceOf(const ConversationName& name) const {
  const auto found = index_.find(name);
  if (found == index_.end()) return StatePlace::kNowhere;
  return found->second->on(kDisk) > 0 ? StatePlace::kOnDisk : StatePlace::kInMemory;
}

int64_t StateCache::Reclaimable(DeviceId device) const {
  const int64_t bytes = tiers_.contains(device) ? tiers_.at(device).bytes : 0;
  if (device != kDisk) return bytes;
  const int64_t spared = items_.contains(moving_) ? items_.at(moving_).on(kDisk) : 0;
  return bytes - spared + (writing_ && written()->serial != moving_ ? writing_->bytes() : 0);
}

bool StateCache::Reclaim(int64_t /*bytes*/, DeviceId device) {
  if (device == kHost && !leaving_.empty()) {
    HurryFirstLeaver();
    return true;
  }
  Item* item = OldestOn(device);
  if (item == nullptr && device == kDisk && writing_ && written()->serial != moving_) item = written();
  if (item == nullptr) {
    if (device != kHost || items_.empty()) return false;
    Remove(items_.begin()->second);  // For its bookkeeping.
  } else if (device == kDisk) {
    Remove(*item);
  } else {
    ++stats_.evictions;
    SpillOrDrop(*item, device);
  }
  return true;
}

}  // namespace ballast
