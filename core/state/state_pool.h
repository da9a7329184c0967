#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/counter.h"
#include "core/base/error.h"
#include "core/state/block_transfer.h"
#include "core/state/sequence_state.h"

namespace ballast {

// Runs an action that takes memory. False if it throws kNoRoom.
template <typename Action>
bool FindsRoom(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoRoom) throw;
    return false;
  }
}

// A block from memory that nobody has been promised, or null.
BlockPtr SpareBlock(MemoryManager& memory, const BlockShape& shape);

// Gives running sequences their blocks, the oldest first. When memory is short the youngest are spilled, and
// go on from RAM or disk; when the disk is short too, they are dropped and wait to be recomputed. So the
// oldest always grows, and there is no deadlock. Only the scheduler's thread uses it.
class StatePool final : public Reclaimer {
 public:
  // A running sequence. It is younger than those made before it.
  class Member {
   public:
    // It will hold at most `peak_bytes`, and is likely to hold `expected_bytes`, both as the layout counts
    // them.
    Member(StatePool& pool, const StateLayout& layout, int64_t peak_bytes, int64_t expected_bytes);
    // One that can be done without, such as a draft model's. It takes only memory that nobody has been
    // promised, is never spilled, and is dropped before any other gives way.
    Member(StatePool& pool, const StateLayout& layout);
    Member(const Member&) = delete;
    Member& operator=(const Member&) = delete;
    ~Member();

    // Gets the blocks for `tokens` more. False if it must wait for an older sequence to finish.
    bool Grow(int64_t tokens);
    // The same within a step, for tokens that it can do without: it takes nothing from anybody.
    bool GrowIfRoom(int64_t tokens);
    // For a sequence that goes on past what it was admitted for. It makes `peak_bytes` its most, and calls
    // `commit`, which may throw kNoRoom; younger sequences are dropped to make room for that. If a member
    // could then not finish, it calls `undo`, becomes the youngest, and returns false: ask again later.
    // Throws kNoRoom if all the members have waited like this for a minute.
    bool Extend(int64_t peak_bytes, const Reclaimer* idle, const std::function<void()>& commit,
                const std::function<void()>& undo);
    // Brings spilled blocks back, as far as there is room to spare.
    void Restore();
    // The first call has another thread do that for the host, leaving room for what the sequence is likely to
    // add. False while it does, and until then nothing else may be done with the state.
    bool Fetch();
    bool oldest() const { return pool_.members_.front() == this; }
    bool alone() const { return pool_.members_.size() == 1; }

    SequenceState state;
    bool stepping = false;  // It is part of the step being built or run, so it is not dropped.

   private:
    friend class StatePool;
    std::optional<Reservation> ReserveBlock(const BlockShape& shape, DeviceId device, int64_t spare);
    BlockPtr NewBlock(const BlockShape& shape);
    bool CommitBeforeYounger(const std::function<void()>& commit);
    void BeginFetching();

    StatePool& pool_;
    int64_t peak_bytes_;  // 0 while it waits to extend.
    const int64_t expected_bytes_;
    const bool expendable_ = false;
    bool started_ = false;
    std::optional<int64_t> dropped_at_;  // The pool's departures then.
    bool fetched_ = false;
    std::unique_ptr<BlockTransfer> fetching_;
    std::vector<std::pair<size_t, int64_t>>
        fetched_places_;  // The group and the index of each of its blocks.
  };

  // Add it as the last reclaimer of commitments, on the host and on each GPU.
  StatePool(MemoryManager& memory, SpillFolder& spills) : memory_(memory), spills_(spills) {}

  // The most state that one sequence could spill: to the disk, and from a GPU into that much RAM.
  int64_t MostSpilled(const StateLayout& layout, int64_t ram_bytes) const;
  // Whether each member could finish if it were the oldest, and they are likely to fit in memory together.
  // `idle` has commitments that would be given up for them.
  bool Sustainable(const Reclaimer* idle) const;
  // Sequences that have been spilled or dropped for an older one.
  int64_t preemptions() const { return preemptions_; }

  int64_t Reclaimable(DeviceId device) const override;
  bool Reclaim(int64_t bytes, DeviceId device) override;

 private:
  bool EachCouldFinish(const Reclaimer* idle) const;
  bool InStalemate();
  // False if none has a block on that device, outside a step.
  bool DropExpendable(DeviceId device);
  bool DropYoungerThan(const Member& member);

  MemoryManager& memory_;
  SpillFolder& spills_;
  std::list<Member*> members_;      // The oldest first.
  std::list<Member*> expendables_;  // They are not among those.
  const Member* asker_ = nullptr;   // Only those younger than it give way.

  int64_t departures_ = 0;
  std::optional<Clock::time_point> all_waiting_since_;
  Counter preemptions_;
};

}  // namespace ballast
