#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>

#include "core/state/activation_cache.h"
#include "core/state/conversation_listing.h"
#include "core/state/sequence_state.h"

namespace ballast {

// The hidden-state cache: the state of conversations between their turns. LRU by bytes. What one tier cannot
// hold is spilled to the next, and what the disk cannot hold is dropped. Add it as a reclaimer on each. Only
// the scheduler's thread uses it.
class StateCache final : public Reclaimer {
 public:
  StateCache(MemoryManager& memory, SpillFolder& spills, ActivationCache& prefixes);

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
  struct Item {
    Reservation bookkeeping;
    ConversationName name;
    CacheOwner owner;
    SequenceState state;
    Clock::time_point used;
    // Its blocks' bytes, when it last moved.
    int64_t in_ram = 0;
    int64_t on_gpu = 0;
    bool moving = false;

    int64_t on(DeviceId device) const {
      if (device == kHost) return in_ram;
      return device == state.layout().home() ? on_gpu : 0;
    }
  };
  using Items = std::list<Item>;

  struct Tier {
    int64_t capacity = 0;
    int64_t bytes = 0;
  };

  void Enforce();
  void Count(const Item& item, int64_t sign);
  void Recount(Item& item);
  // Returns the item after it. Blocks that it spills must then leave the activation cache.
  Items::iterator SpillOrDrop(Items::iterator item, DeviceId from);
  SequenceState Remove(Items::iterator item);

  MemoryManager& memory_;
  SpillFolder& spills_;
  ActivationCache& prefixes_;
  std::map<DeviceId, Tier> tiers_;
  Items items_;  // The oldest first.
  std::map<ConversationName, Items::iterator> index_;
  CacheStats stats_;
};

}  // namespace ballast
