#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/base/digest.h"
#include "core/base/units.h"
#include "core/state/cache_owner.h"
#include "core/state/cache_stats.h"
#include "core/state/snapshot_use.h"
#include "core/state/state_block.h"

namespace ballast {

// The answer to a deterministic request.
struct CachedResult {
  std::vector<int32_t> ids;
  std::vector<float> values;
};

// What can be recomputed: blocks of prompts' state, and results. Each device has one LRU order, bounded in
// bytes and inside its budget; results are on the host. A block leaves when another holder spills it. Only
// the scheduler's thread uses it.
class ActivationCache final : public Reclaimer {
 public:
  // Whether an entry may push out more than guesses. One that is part of something too large for the cache
  // may not.
  enum class Entry : uint8_t { kMayEvict, kOnlyIfRoom };

  explicit ActivationCache(MemoryManager& memory) : memory_(memory) {}
  ~ActivationCache() override { Clear(); }

  void SetCapacity(int64_t bytes, DeviceId device = kHost);
  int64_t capacity(DeviceId device = kHost) const {
    return shelves_.contains(device) ? shelves_.at(device).capacity : 0;
  }

  // Null if it is not there. It leaves the order and the counts alone.
  BlockPtr FindBlock(const Digest& key) const;
  // A block with a `parent` is of no use without it, so it is placed to leave before it. False if it is not
  // taken.
  bool AddBlock(const Digest& key, const std::optional<Digest>& parent, const CacheOwner& owner,
                BlockPtr block, Entry entry);
  // Makes it the newest, if it is there.
  void Touch(const Digest& key);
  void CountPrefix(bool hit);

  // Snapshots of a recurrent state are blocks too, but their place in the order follows their use.
  bool AddSnapshot(const Digest& key, const CacheOwner& owner, BlockPtr block, SnapshotUse use, Entry entry);
  // Whether a snapshot of that shape would push out nothing but guesses.
  bool HasRoomForGuess(const BlockShape& shape) const;
  // Each of these does nothing if the snapshot is not there. The first makes it the newest, with at least
  // that use, which is more than a guess.
  void KeepSnapshot(const Digest& key, SnapshotUse use);
  // Makes it a guess, unless it is shared.
  void DemoteSnapshot(const Digest& key);
  // Drops it, if its only use is to mark progress.
  void DropProgress(const Digest& key);

  static int64_t BlockBytes(const BlockShape& shape) {
    return kEntryBytes + shape.bookkeeping_bytes() + shape.block_charge();
  }

  bool HasResult(const Digest& key) const { return index_.contains(key); }
  // Counts a hit or a miss. The result lasts until the next change to the cache, or reclaiming.
  const CachedResult* FindResult(const Digest& key);
  void AddResult(const Digest& key, const CacheOwner& owner, std::span<const int32_t> ids,
                 std::span<const float> values, Entry entry);
  static int64_t ResultBytes(int64_t elements) { return kEntryBytes + 4 * elements; }

  // Drops a name's entries, except those of the `weights` given.
  void DropModel(const Digest& name, const std::optional<Digest>& weights = std::nullopt);
  void DropUnusedSince(Clock::time_point time, DeviceId device);
  void Clear();

  // Thread-safe.
  CacheStats stats(CacheKind kind) const;

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  static constexpr int64_t kEntryBytes = 336;  // An item, and its place in the index.

  struct Item final : StateBlock::Holder {
    explicit Item(ActivationCache& in) : cache(in) {}
    void Moved(const StateBlock& /*block*/, DeviceId /*from*/) override { cache.Evict(cache.index_.at(key)); }
    void LeftAlone() override { cache.MarkLent(*this); }
    DeviceId device() const { return block ? block->shape().home() : kHost; }

    ActivationCache& cache;
    Reservation charge;  // Of all but the block.
    Digest key;
    CacheOwner owner;
    BlockPtr block;
    CachedResult result;
    int64_t bytes = 0;
    Clock::time_point used = Clock::now();
    SnapshotUse use = SnapshotUse::kExpected;  // Only a snapshot has another.
    bool unshared = false;                     // Nobody else has its block, and its shelf counts that.
  };
  using Items = std::list<Item>;
  struct Shelf {
    bool empty() const { return items.empty() && guesses.empty(); }
    Items& ListOf(const Item& item) { return item.use == SnapshotUse::kGuess ? guesses : items; }
    Items::iterator NextToLeave() { return std::prev(guesses.empty() ? items.end() : guesses.end()); }

    int64_t capacity = 0;
    int64_t bytes = 0;
    int64_t guess_bytes = 0;
    mutable int64_t unshared_bytes = 0;
    Items items;  // Each list has the newest first.
    Items guesses;
  };

  // Makes room for `bytes` in all, of which `own` are not yet charged. It never evicts `spared`.
  std::optional<Reservation> MakeRoom(Shelf& shelf, int64_t bytes, int64_t own, Entry entry,
                                      const std::optional<Digest>& spared);
  // Counts an item that has been placed and filled in.
  void Admit(Items::iterator item);
  // Makes it the newest of those with that use: of the guesses, or of all the others.
  void Renew(Items::iterator item, SnapshotUse use);
  void MarkLent(Item& item) const;
  void MarkUnshared(Item& item, bool unshared) const;
  void Evict(Items::iterator item);
  void DropIf(const std::function<bool(const Item&)>& doomed);
  CacheStats& StatsOf(const Item& item) { return stats_[item.block ? 0 : 1]; }

  MemoryManager& memory_;
  Counter capacity_;  // Of them all.
  std::map<DeviceId, Shelf> shelves_;
  std::map<Digest, Items::iterator> index_;
  OwnerCounts owners_;
  int64_t charged_bytes_ = 0;  // The sum of the items' own charges.
  // The items whose blocks a sequence may have. A sequence does not say when it lets go, so Reclaimable()
  // looks at these, and at no others.
  mutable std::set<Item*> lent_;
  std::array<CacheStats, 2> stats_;  // By CacheKind.
};

}  // namespace ballast
