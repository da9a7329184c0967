#include "core/state/state_pool.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

// Left free when blocks come back, so that the next request does not push them out again.
constexpr int64_t kSpareBytes = 4 * kMiB;
// Until then, other kinds of request may be what holds the room.
constexpr auto kLongestWaitOfAll = std::chrono::minutes(1);

bool CanLeave(const StateBlock& block, DeviceId device) { return block.place() == device && !block.pinned(); }

// What state cannot displace.
int64_t StayingBytes(const DeviceMemory& memory, DeviceId device, const Reclaimer* idle) {
  return memory.committed_firmly() - (idle == nullptr ? 0 : idle->Reclaimable(device));
}

}  // namespace

BlockPtr SpareBlock(MemoryManager& memory, const BlockShape& shape) {
  std::optional<Reservation> charge =
      memory.TryReserve(Purpose::kState, shape.block_charge(), /*displace=*/false, shape.home());
  return charge ? StateBlock::Make(shape, std::move(*charge)) : nullptr;
}

StatePool::Member::Member(StatePool& pool, const StateLayout& layout, int64_t peak_bytes,
                          int64_t expected_bytes)
    : state(layout), pool_(pool), peak_bytes_(peak_bytes), expected_bytes_(expected_bytes) {
  pool_.members_.push_back(this);
}

StatePool::Member::Member(StatePool& pool, const StateLayout& layout)
    : state(layout), pool_(pool), peak_bytes_(0), expected_bytes_(0), expendable_(true) {
  pool_.expendables_.push_back(this);
}

StatePool::Member::~Member() {
  pool_.expendables_.remove(this);
  pool_.members_.remove(this);
  if (started_) ++pool_.departures_;  // Else it was turned away, and has made no room.
}

std::optional<Reservation> StatePool::Member::ReserveBlock(const BlockShape& shape, DeviceId device,
                                                           int64_t spare) {
  pool_.asker_ = this;
  const std::optional<Commitment> margin =
      pool_.memory_.TryCommit(Lifetime::kReclaimable, spare, true, device);
  std::optional<Reservation> charge;
  if (margin) charge = pool_.memory_.TryReserve(Purpose::kState, shape.block_charge(device), true, device);
  pool_.asker_ = nullptr;
  return charge;
}

BlockPtr StatePool::Member::NewBlock(const BlockShape& shape) {
  std::vector<DeviceId> tiers = {shape.home()};
  if (shape.home() != kHost) tiers.push_back(kHost);
  do {
    for (const DeviceId device : tiers) {
      std::optional<Reservation> charge = ReserveBlock(shape, device, 0);
      if (BlockPtr block = charge ? StateBlock::Make(shape, std::move(*charge)) : nullptr) return block;
    }
    if (std::unique_ptr<SpillFile> file = pool_.spills_.Create(shape.block_charge(kDisk)))
      return std::make_shared<StateBlock>(shape, std::move(file));
  } while (pool_.DropYoungerThan(*this));
  if (!oldest()) return nullptr;

  // The oldest may go past the limit that pressure has set, up to the budget that it was admitted under.
  for (const DeviceId device : tiers) {
    BlockPtr block;
    FindsRoom([&] {
      block = StateBlock::Make(shape, pool_.memory_.Reserve(Purpose::kState, Lifetime::kReclaimable,
                                                            shape.block_charge(device), device));
    });
    if (block) return block;
  }
  return nullptr;
}

bool StatePool::Member::Grow(int64_t tokens) {
  // Until someone has left, it would only be dropped again.
  if (dropped_at_ == pool_.departures_ && !oldest()) return false;
  state.Slide();
  if (expendable_) return GrowIfRoom(tokens);
  started_ = true;
  while (const std::optional<size_t> group = state.GroupLackingBlock(tokens)) {
    BlockPtr block = NewBlock(state.layout().groups()[*group].shape);
    if (!block) return false;
    state.AddBlock(*group, std::move(block));
  }
  return true;
}

bool StatePool::Member::GrowIfRoom(int64_t tokens) {
  while (const std::optional<size_t> group = state.GroupLackingBlock(tokens)) {
    BlockPtr block = SpareBlock(pool_.memory_, state.layout().groups()[*group].shape);
    if (!block) return false;
    state.AddBlock(*group, std::move(block));
  }
  return true;
}

bool StatePool::Member::CommitBeforeYounger(const std::function<void()>& commit) {
  do {
    if (FindsRoom(commit)) return true;
  } while (pool_.DropYoungerThan(*this));
  return false;
}

bool StatePool::Member::Extend(int64_t peak_bytes, const Reclaimer* idle, const std::function<void()>& commit,
                               const std::function<void()>& undo) {
  const bool was_waiting = std::exchange(peak_bytes_, peak_bytes) == 0;
  if (CommitBeforeYounger(commit) && (pool_.members_.size() == 1 || pool_.EachCouldFinish(idle))) {
    pool_.all_waiting_since_.reset();
    return true;
  }
  undo();
  peak_bytes_ = 0;
  if (!was_waiting) {
    // Its state must not keep the others from finishing, and its own may be what its commitment lacks.
    pool_.members_.remove(this);
    pool_.members_.push_back(this);
    ++pool_.departures_;
    if (pool_.spills_.Obtainable(kHost) == 0) state.Clear();
  }
  if (pool_.InStalemate() && pool_.members_.back() == this) {
    Fail(ErrorCode::kNoRoom,
         "this answer and others with no max_tokens have together outgrown memory and disk; try again, give "
         "max_tokens, or raise --memory or --disk");
  }
  return false;
}

void StatePool::Member::Restore() {
  for (size_t group = 0; group < state.layout().groups().size(); ++group) {
    // The last blocks are the ones that are written to.
    for (int64_t index = std::ssize(state.table(group)) - 1; index >= 0; --index) {
      const BlockPtr& block = state.table(group)[index];
      if (!block || block->resident()) continue;
      std::optional<Reservation> charge = ReserveBlock(block->shape(), state.layout().home(), kSpareBytes);
      BlockPtr copy = charge ? block->ReadBack(std::move(*charge)) : nullptr;
      if (!copy) return;  // Damage shows when the step reads the block.
      state.SetBlock(group, index, std::move(copy));
    }
  }
}

void StatePool::Member::BeginFetching() {
  const int64_t spare =
      kSpareBytes + std::max<int64_t>(expected_bytes_ - state.bytes_on(kHost) - state.bytes_on(kDisk), 0);
  std::vector<BlockTransfer::Copy> copies;
  for (size_t group = 0; group < state.layout().groups().size(); ++group) {
    for (int64_t index = std::ssize(state.table(group)) - 1; index >= 0; --index) {
      const BlockPtr& block = state.table(group)[index];
      if (!block || block->resident()) continue;
      std::optional<Reservation> charge = ReserveBlock(block->shape(), kHost, spare);
      if (!charge) break;
      copies.push_back({block, std::make_shared<StateBlock>(block->shape(), std::move(*charge))});
      fetched_places_.emplace_back(group, index);
    }
  }
  if (!copies.empty()) fetching_ = std::make_unique<BlockTransfer>(pool_.spills_, std::move(copies));
}

bool StatePool::Member::Fetch() {
  if (!std::exchange(fetched_, true) && state.layout().home() == kHost) {
    BeginFetching();
    return !fetching_;
  }
  if (!fetching_) return true;
  if (!fetching_->ended()) return false;
  // A damaged block stays on disk, and shows when the step reads it.
  auto place = fetched_places_.begin();
  for (BlockTransfer::Copy& copy : std::exchange(fetching_, nullptr)->End()) {
    state.SetBlock(place->first, place->second, std::move(copy.to));
    ++place;
  }
  fetched_places_ = {};
  return true;
}

int64_t StatePool::MostSpilled(const StateLayout& layout, int64_t ram_bytes) const {
  const DeviceMemory disk = memory_.Snapshot(kDisk);
  const int64_t disk_bytes =
      spills_.on_disk() ? std::max<int64_t>(disk.budget.bytes - disk.committed_firmly(), 0) : 0;
  return layout.Capacity(kDisk, disk_bytes) +
         (layout.home() == kHost ? 0 : layout.Capacity(kHost, ram_bytes));
}

bool StatePool::InStalemate() {
  const auto waits = [](const Member* member) { return member->peak_bytes_ == 0; };
  if (members_.size() == 1 || !std::ranges::all_of(members_, waits)) {
    all_waiting_since_.reset();
    return false;
  }
  all_waiting_since_ = all_waiting_since_.value_or(Clock::now());
  return Clock::now() - *all_waiting_since_ >= kLongestWaitOfAll;
}

bool StatePool::EachCouldFinish(const Reclaimer* idle) const {
  const auto room = [&](DeviceId device) {
    const DeviceMemory memory = memory_.Snapshot(device);
    return std::max<int64_t>(memory.budget.bytes - StayingBytes(memory, device, idle), 0);
  };
  const int64_t host_room = room(kHost);
  return std::ranges::all_of(members_, [&](const Member* member) {
    const StateLayout& layout = member->state.layout();
    const int64_t home_room = layout.home() == kHost ? host_room : room(layout.home());
    return member->peak_bytes_ <= layout.Capacity(layout.home(), home_room) + MostSpilled(layout, host_room);
  });
}

bool StatePool::Sustainable(const Reclaimer* idle) const {
  if (members_.size() == 1) return true;
  if (!EachCouldFinish(idle)) return false;
  // Only the newcomer's device need have room: the others' members have been admitted.
  const DeviceId device = members_.back()->state.layout().home();
  const DeviceMemory memory = memory_.Snapshot(device);
  const int64_t room = std::max<int64_t>(memory.limit() - StayingBytes(memory, device, idle), 0);
  int64_t expected = 0;
  int64_t beside = 0;
  for (const Member* member : members_) {
    if (member->state.layout().home() != device) continue;
    // A long one counts for no more than half, so that it does not shut out the rest until it has finished.
    expected += std::min(member->expected_bytes_, room / 2 + 1);
    ++beside;
  }
  return expected <= room || beside == 1;
}

int64_t StatePool::Reclaimable(DeviceId device) const {
  int64_t bytes = 0;
  int64_t freed_at_once = 0;
  for (const Member* member : expendables_)
    freed_at_once += member->stepping ? 0 : member->state.bytes_on(device);
  for (const Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    if (device == kHost && member->fetching_) freed_at_once += member->fetching_->bytes();
    for (const BlockPtr& block : member->state.blocks())
      bytes += CanLeave(*block, device) ? block->shape().block_charge(device) : 0;
  }
  return freed_at_once + (bytes == 0 ? 0 : std::min(bytes, spills_.Obtainable(device)));
}

bool StatePool::DropExpendable(DeviceId device) {
  for (Member* member : expendables_ | std::views::reverse) {
    if (member->stepping || member->state.bytes_on(device) == 0) continue;
    member->state.Clear();
    member->dropped_at_ = departures_;
    return true;
  }
  return false;
}

bool StatePool::Reclaim(int64_t bytes, DeviceId device) {
  if (DropExpendable(device)) return true;
  // What is still on disk costs nothing to give up.
  for (Member* member : members_ | std::views::reverse) {
    if (member == asker_ || device != kHost) break;
    if (std::exchange(member->fetching_, nullptr)) return true;
  }
  for (Member* member : members_ | std::views::reverse) {
    if (member == asker_) break;
    const bool whole = !member->state.spilled();
    int64_t freed = 0;
    for (const BlockPtr& block : member->state.blocks()) {
      if (!CanLeave(*block, device)) continue;
      if (!block->Spill(spills_)) return freed > 0;
      if (whole && freed == 0) ++preemptions_;
      freed += block->shape().block_charge(device);
      if (freed >= bytes) break;
    }
    if (freed > 0) return true;
  }
  return false;
}

bool StatePool::DropYoungerThan(const Member& member) {
  for (Member* other : members_ | std::views::reverse) {
    if (other == &member) break;
    if (other->stepping || other->state.blocks().empty()) continue;
    other->fetching_ = nullptr;
    other->state.Clear();
    other->dropped_at_ = departures_;
    ++preemptions_;
    return true;
  }
  return false;
}

}  // namespace ballast
