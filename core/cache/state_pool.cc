#include "core/cache/state_pool.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// Left free when blocks come back, so that the next request does not push them out again.
constexpr int64_t kSpareBytes = 4 * kMiB;

}  // namespace

StatePool::Member::Member(StatePool& pool, const StateShape& shape, int64_t peak_blocks,
                          int64_t expected_blocks)
    : state(shape), pool_(pool), peak_blocks_(peak_blocks), expected_blocks_(expected_blocks) {
  pool_.members_.push_back(this);
}

StatePool::Member::~Member() {
  pool_.members_.remove(this);
  if (started_) ++pool_.departures_;  // Else it was turned away, and has made no room.
}

std::optional<Reservation> StatePool::Member::ReserveBlock(DeviceId device, int64_t spare) {
  pool_.asker_ = this;
  const std::optional<Commitment> margin = pool_.memory_.TryCommit(Tenure::kReclaimable, spare, true, device);
  std::optional<Reservation> charge;
  if (margin)
    charge = pool_.memory_.TryReserve(Purpose::kState, state.shape().block_charge(device), true, device);
  pool_.asker_ = nullptr;
  return charge;
}

BlockPtr StatePool::Member::NewBlock() {
  const StateShape& shape = state.shape();
  do {
    for (DeviceId device = shape.home();; device = kHost) {
      std::optional<Reservation> charge = ReserveBlock(device, 0);
      if (BlockPtr block = charge ? StateBlock::Make(shape, std::move(*charge)) : nullptr) return block;
      if (device == kHost) break;
    }
    if (std::unique_ptr<SpillFile> file = pool_.spills_.Create(shape.block_charge(kDisk)))
      return std::make_shared<StateBlock>(shape, std::move(file));
  } while (pool_.DropYoungerThan(*this));
  if (!oldest()) return nullptr;
  // The oldest may go past the limit that pressure has set, up to the budget that it was admitted under.
  for (const DeviceId device : {shape.home(), kHost}) {
    try {
      Reservation charge =
          pool_.memory_.Reserve(Purpose::kState, Tenure::kReclaimable, shape.block_charge(device), device);
      if (BlockPtr block = StateBlock::Make(shape, std::move(charge))) return block;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNoRoom) throw;
    }
  }
  return nullptr;
}

bool StatePool::Member::Grow(int64_t tokens) {
  // Until someone has left, it would only be dropped again.
  if (dropped_at_ == pool_.departures_ && !oldest()) return false;
  started_ = true;
  state.Slide();
  while (state.LacksBlock(tokens)) {
    BlockPtr block = NewBlock();
    if (!block) return false;
    state.AddBlock(std::move(block));
  }
  return true;
}

void StatePool::Member::Restore() {
  // The last blocks are the ones that are written to.
  for (int64_t index = std::ssize(state.blocks()) - 1; index >= 0; --index) {
    const BlockPtr& block = state.blocks()[index];
    if (!block || block->resident()) continue;
    std::optional<Reservation> charge = ReserveBlock(state.shape().home(), kSpareBytes);
    BlockPtr copy = charge ? block->ReadBack(std::move(*charge)) : nullptr;
    if (!copy) return;  // Damage shows when the step reads the block.
    state.Replace(index, std::move(copy));
  }
}

int64_t StatePool::MostSpilled(const StateShape& shape, int64_t ram_bytes) const {
  const DeviceMemory disk = memory_.Snapshot(kDisk);
  const int64_t disk_bytes = std::max<int64_t>(disk.budget.bytes - disk.committed_firmly(), 0);
  return disk_bytes / shape.block_charge(kDisk) +
         (shape.gpu == nullptr ? 0 : std::max<int64_t>(ram_bytes, 0) / shape.block_charge(kHost));
}

bool StatePool::Sustainable(const Reclaimer* idle) const {
  if (members_.size() == 1) return true;
  struct Room {
    int64_t at_most;
    int64_t in_force;
    int64_t expected = 0;
  };
  std::vector<Room> rooms;
  for (const DeviceMemory& memory : memory_.SnapshotAll()) {
    const int64_t taken = memory.committed_firmly() -
                          (idle == nullptr ? 0 : idle->Reclaimable(static_cast<DeviceId>(rooms.size())));
    rooms.push_back(
        {std::max<int64_t>(memory.budget.bytes - taken, 0), std::max<int64_t>(memory.limit() - taken, 0)});
  }
  for (const Member* member : members_) {
    const StateShape& shape = member->state.shape();
    Room& room = rooms[shape.home()];
    if (member->peak_blocks_ > room.at_most / shape.block_charge() + MostSpilled(shape, rooms[kHost].at_most))
      return false;
    // A long one counts for no more than half, so that it does not shut out the rest until it has finished.
    room.expected += std::min(member->expected_blocks_ * shape.block_charge(), room.in_force / 2 + 1);
  }
  // Only the newcomer's device need have room: the others' members have been admitted.
  const Room& room = rooms[members_.back()->state.shape().home()];
  const auto beside = [&](const Member* member) {
    return member->state.shape().home() == members_.back()->state.shape().home();
  };
  return room.expected <= room.in_force || std::ranges::count_if(members_, beside) == 1;
}

int64_t StatePool::Reclaimable(DeviceId device) const {
  int64_t bytes = 0;
  for (const Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    bytes += member->state.bytes_on(device);
  }
  return bytes == 0 ? 0 : std::min(bytes, spills_.Obtainable(device));
}

bool StatePool::Reclaim(int64_t /*bytes*/, DeviceId device) {
  for (Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    const auto& blocks = member->state.blocks();
    const auto found = std::ranges::find_if(
        blocks, [&](const BlockPtr& block) { return block && block->place() == device; });
    if (found == blocks.end()) continue;
    const bool whole = !member->state.spilled();
    if (!(*found)->Spill(spills_)) return false;
    if (whole) ++preemptions_;
    return true;
  }
  return false;
}

bool StatePool::DropYoungerThan(const Member& member) {
  for (Member* other : members_ | std::views::reverse) {
    if (other == &member) break;
    if (other->stepping || other->state.blocks().empty()) continue;
    other->state.Clear();
    other->dropped_at_ = departures_;
    ++preemptions_;
    return true;
  }
  return false;
}

}  // namespace ballast
