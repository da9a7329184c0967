#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "core/base/units.h"
#include "core/state/cache_owner.h"
#include "core/state/cache_stats.h"
#include "core/state/conversation_listing.h"
#include "core/state/sequence_state.h"

namespace ballast {

// The hidden-state cache: the state of conversations between their turns. LRU by bytes. What one tier cannot
// hold is spilled to the next, and what the disk cannot hold is dropped. A block that several conversations
// share counts for each. Add it as a reclaimer on each tier. Only the scheduler's thread uses it.
class StateCache final : public Reclaimer {
 public:
  StateCache(MemoryManager& memory, SpillFolder& spills) : memory_(memory), spills_(spills) {}
  StateCache(const StateCache&) = delete;
  StateCache& operator=(const StateCache&) = delete;
  ~StateCache() override;

  void SetCapacity(int64_t bytes, DeviceId device = kHost);

  void Put(const ConversationName& name, const CacheOwner& owner, SequenceState state);
  // Counts a hit or a miss. State that other weights computed is a miss.
  std::optional<SequenceState> Take(const ConversationName& name, const CacheOwner& owner);

  void Drop(const ConversationName& name);
  // Drops a name's states, except those of the `weights` given.
  void DropModel(const Digest& name, const std::optional<Digest>& weights = std::nullopt);
  void SpillUnusedSince(Clock::time_point time, DeviceId device);

  StatePlace PlaceOf(const ConversationName& name) const;
  // Thread-safe.
  CacheStats stats() const { return stats_; }

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  struct Item final : StateBlock::Holder {
    Item(StateCache& in, int64_t number) : cache(in), serial(number) {}
    void Moved(const StateBlock& block, DeviceId from) override;
    int64_t on(DeviceId device) const { return bytes.contains(device) ? bytes.at(device) : 0; }

    StateCache& cache;
    const int64_t serial;  // An older one's is lower.
    Reservation bookkeeping;
    ConversationName name;
    CacheOwner owner;
    SequenceState state;
    Clock::time_point used = Clock::now();
    std::map<DeviceId, int64_t> bytes;  // Of its blocks, wherever it has any.
  };

  struct Tier {
    int64_t capacity = 0;       // The disk has none but its quota.
    int64_t bytes = 0;          // On the host, with every item's bookkeeping.
    std::set<int64_t> serials;  // Of the items that have blocks there.
  };

  void Enforce();
  void CountBytes(DeviceId device, int64_t bytes);
  void CountBlock(Item& item, const BlockShape& shape, DeviceId device, int64_t sign);
  // Of those that have blocks there, apart from one that is on its way there. Null if there is none.
  Item* OldestOn(DeviceId device);
  // Afterwards it has no block there.
  void SpillOrDrop(Item& item, DeviceId from);
  SequenceState Remove(Item& item);

  MemoryManager& memory_;
  SpillFolder& spills_;
  std::map<DeviceId, Tier> tiers_;
  std::map<int64_t, Item> items_;  // By serial.
  std::map<ConversationName, Item*> index_;
  OwnerCounts owners_;
  int64_t serials_ = 0;
  int64_t moving_ =
      0;  // The serial of one that is being spilled, and so is not dropped for room on the disk.
  CacheStats stats_;
};

}  // namespace ballast
