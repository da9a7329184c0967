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

std::optional<Reservation> StatePool::Member::ReserveBlock(int64_t spare) {
  pool_.asker_ = this;
  const std::optional<Commitment> margin = pool_.memory_.TryCommit(Tenure::kReclaimable, spare, true);
  std::optional<Reservation> charge;
  if (margin) charge = pool_.memory_.TryReserve(Purpose::kState, state.shape().block_charge(), true);
  pool_.asker_ = nullptr;
  return charge;
}

BlockPtr StatePool::Member::NewBlock() {
  const StateShape& shape = state.shape();
  do {
    if (std::optional<Reservation> charge = ReserveBlock(0))
      return std::make_shared<StateBlock>(shape, std::move(*charge));
    if (std::unique_ptr<SpillFile> file = pool_.spills_.Create(shape.block_charge()))
      return std::make_shared<StateBlock>(shape, std::move(file));
  } while (pool_.DropYoungerThan(*this));
  if (!oldest()) return nullptr;
  try {
    // The oldest may go past the limit that pressure has set, up to the budget that it was admitted under.
    return std::make_shared<StateBlock>(
        shape, pool_.memory_.Reserve(Purpose::kState, Tenure::kReclaimable, shape.block_charge()));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kNoRoom) throw;
    return nullptr;
  }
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
    std::optional<Reservation> charge = ReserveBlock(kSpareBytes);
    BlockPtr copy = charge ? block->ReadBack(std::move(*charge)) : nullptr;
    if (!copy) return;  // Damage shows when the step reads the block.
    state.Replace(index, std::move(copy));
  }
}

int64_t StatePool::MostBlocks(const StateShape& shape, int64_t memory_bytes) const {
  const DeviceMemory disk = memory_.Snapshot(kDisk);
  const int64_t disk_bytes = std::max<int64_t>(disk.budget.bytes - disk.committed_firmly(), 0);
  return std::max<int64_t>(memory_bytes, 0) / shape.block_charge() + disk_bytes / shape.block_charge();
}

bool StatePool::Sustainable(int64_t idle_bytes) const {
  if (members_.size() == 1) return true;
  const DeviceMemory host = memory_.Snapshot();
  const int64_t taken = host.committed_firmly() - idle_bytes;
  const int64_t room = std::max<int64_t>(host.limit() - taken, 0);
  int64_t expected = 0;
  for (const Member* member : members_) {
    const StateShape& shape = member->state.shape();
    if (member->peak_blocks_ > MostBlocks(shape, host.budget.bytes - taken)) return false;
    // A long one counts for no more than half, so that it does not shut out the rest until it has finished.
    expected += std::min(member->expected_blocks_ * shape.block_charge(), room / 2 + 1);
  }
  return expected <= room;
}

int64_t StatePool::Reclaimable() const {
  int64_t bytes = 0;
  for (const Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    bytes += member->state.resident_bytes();
  }
  return bytes == 0 ? 0 : std::min(bytes, spills_.Obtainable());
}

bool StatePool::Reclaim(int64_t /*bytes*/) {
  for (Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    const auto& blocks = member->state.blocks();
    const auto found =
        std::ranges::find_if(blocks, [](const BlockPtr& block) { return block && block->resident(); });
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
