#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "core/base/units.h"
#include "core/state/block_transfer.h"
#include "core/state/cache_owner.h"
#include "core/state/cache_stats.h"
#include "core/state/conversation_listing.h"
#include "core/state/sequence_state.h"

namespace ballast {

// The hidden-state cache: the state of conversations between their turns. LRU by bytes. What one tier cannot
// hold is spilled to the next, and what the disk cannot hold is dropped. A block that several conversations
// share counts for each. Add it as a reclaimer on each tier. Only the scheduler's thread uses it.
//
// A state that is to leave RAM is written by another thread, one at a time, and counts until it has left.
// Only Reclaim() writes by itself, since its caller cannot go on without the memory.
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

  // Takes what has been written out of RAM, and starts on the next. Call it after each wake, and between
  // steps.
  void Tend();
  bool IsLeaving(const ConversationName& name) const;
  // How many states have been told to leave RAM, and whether the first so many are done with.
  int64_t departures() const { return departures_; }
  bool HaveLeft(int64_t count) const { return leaving_.empty() || leaving_.begin()->first > count; }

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
    int64_t departure = 0;              // Its key in `leaving_`, if it is there.
  };

  struct Tier {
    int64_t capacity = 0;       // The disk has none but its quota.
    int64_t bytes = 0;          // On the host, with every item's bookkeeping.
    std::set<int64_t> serials;  // Of the items that have blocks there, and are not leaving.
  };

  void Enforce();
  void CountBytes(DeviceId device, int64_t bytes);
  void CountBlock(Item& item, const BlockShape& shape, DeviceId device, int64_t sign);
  // Of those that have blocks there, apart from one that is on its way there. Null if there is none.
  Item* OldestOn(DeviceId device);
  // What a tier will hold once those that are leaving have left.
  int64_t StayingBytes(DeviceId device) const;
  // From RAM, it joins those that are leaving. From a GPU, it leaves at once.
  void Evict(Item& item, DeviceId from);
  void EndLeaving(Item& item);
  // False if the disk has no room.
  bool BeginWriting(Item& item);
  void EndWriting();
  // Null unless one is being written.
  Item* written() const { return writing_ ? leaving_.begin()->second : nullptr; }
  void HurryFirstLeaver();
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
  // The serial of one that is being spilled, and so is not dropped for room on the disk.
  int64_t moving_ = 0;
  std::map<int64_t, Item*> leaving_;
  int64_t leaving_bytes_ = 0;  // Of their blocks in RAM.
  int64_t departures_ = 0;
  std::unique_ptr<BlockTransfer> writing_;  // Of the first of those.
  CacheStats stats_;
};

}  // namespace ballast
