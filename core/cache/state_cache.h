#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>

#include "core/cache/activation_cache.h"
#include "core/cache/conversation_listing.h"
#include "core/cache/sequence_state.h"

namespace ballast {

// The hidden-state cache: the state of conversations between their turns. LRU by bytes. What memory cannot
// hold is spilled, and what the disk cannot hold is dropped. Only the scheduler's thread uses it.
class StateCache final : public Reclaimer {
 public:
  StateCache(MemoryManager& memory, SpillFolder& spills, ActivationCache& prefixes);
  ~StateCache() override;

  // Of memory.
  void SetCapacity(int64_t bytes);

  void Put(const ConversationName& name, const CacheOwner& owner, SequenceState state);
  // Counts a hit or a miss. State that other weights computed is a miss.
  std::optional<SequenceState> Take(const ConversationName& name, const CacheOwner& owner);

  void Drop(const ConversationName& name);
  // Drops a name's states, except those of the `weights` given.
  void DropModel(const Digest& name, const std::optional<Digest>& weights = std::nullopt);
  void SpillUnusedSince(Clock::time_point time);

  StatePlace PlaceOf(const ConversationName& name) const;
  // Thread-safe.
  CacheStats stats() const { return stats_; }

  int64_t Reclaimable() const override;
  bool Reclaim(int64_t bytes) override;

 private:
  struct Item {
    Reservation bookkeeping;
    ConversationName name;
    CacheOwner owner;
    SequenceState state;
    Clock::time_point used;
    int64_t resident = 0;  // Its blocks' bytes in memory, when it last moved.
    bool moving = false;
  };
  using Items = std::list<Item>;

  // Frees the disk by dropping spilled states, the oldest first.
  class DiskReclaimer final : public Reclaimer {
   public:
    explicit DiskReclaimer(StateCache& cache) : cache_(cache) {}
    int64_t Reclaimable() const override;
    bool Reclaim(int64_t bytes) override;

   private:
    StateCache& cache_;
  };

  void SpillOrDrop(Items::iterator item);
  SequenceState Remove(Items::iterator item);

  MemoryManager& memory_;
  SpillFolder& spills_;
  ActivationCache& prefixes_;
  DiskReclaimer disk_{*this};
  Items items_;  // The oldest first.
  std::map<ConversationName, Items::iterator> index_;
  CacheStats stats_;
};

}  // namespace ballast
