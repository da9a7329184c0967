#include "core/state/sequence_state.h"

#include <algorithm>

namespace ballast {

bool SequenceState::spilled() const {
  return std::ranges::any_of(blocks(), [](const BlockPtr& block) { return !block->resident(); });
}

int64_t SequenceState::bytes_on(DeviceId device) const {
  int64_t bytes = 0;
  for (size_t group = 0; group < tables_.size(); ++group) {
    const int64_t count = std::ranges::count_if(
        tables_[group], [&](const BlockPtr& block) { return block && block->place() == device; });
    if (count > 0) bytes += count * layout_.groups()[group].shape.block_charge(device);
  }
  return bytes;
}

int64_t SequenceState::bookkeeping_bytes() const {
  size_t bytes = 0;
  for (const std::vector<BlockPtr>& table : tables_) bytes += table.capacity() * sizeof(BlockPtr);
  for (const BlockPtr& block : blocks()) bytes += block->shape().bookkeeping_bytes();
  return static_cast<int64_t>(bytes);
}

std::optional<size_t> SequenceState::GroupLackingBlock(int64_t tokens) const {
  for (size_t group = 0; group < tables_.size(); ++group) {
    if (std::ssize(tables_[group]) < layout_.groups()[group].EndBlock(size_ + tokens)) return group;
  }
  return std::nullopt;
}

bool SequenceState::Retract(int64_t size) {
  if (std::ranges::any_of(layout_.groups(), &StateGroup::recurrent)) return false;
  size_ = size;
  return true;
}

void SequenceState::Reject(int64_t tokens) {
  size_ -= tokens;
  for (size_t group = 0; group < tables_.size(); ++group)
    tables_[group].resize(layout_.groups()[group].EndBlock(size_));
}

void SequenceState::SetBlock(size_t group, int64_t index, BlockPtr block) {
  std::vector<BlockPtr>& table = tables_[group];
  if (index >= std::ssize(table)) table.resize(index + 1);
  table[index] = std::move(block);
}

void SequenceState::Restore(size_t group, const StateBlock& snapshot) {
  if (!tables_[group][0]->CopyFrom(snapshot)) damaged_ = true;
}

void SequenceState::SkipTo(int64_t size) {
  size_ = size;
  for (size_t group = 0; group < tables_.size(); ++group) {
    const StateGroup& kind = layout_.groups()[group];
    tables_[group].resize(kind.EndBlock(size));
    std::fill_n(tables_[group].begin(), kind.FirstBlock(size), nullptr);
  }
}

void SequenceState::Slide() {
  for (size_t group = 0; group < tables_.size(); ++group) {
    std::vector<BlockPtr>& table = tables_[group];
    // Those before a block that has gone went before it.
    for (int64_t i = layout_.groups()[group].FirstBlock(size_) - 1; i >= 0 && table[i]; --i)
      table[i] = nullptr;
  }
}

void SequenceState::Read(int64_t layer, int64_t first, int64_t end, std::byte* staging,
                         const SlabVisitor& visit) {
  const StateGroup& group = layout_.GroupOf(layer);
  const auto size = static_cast<size_t>(group.shape.slab_bytes);
  const int64_t own = layout_.SlotOf(layer).slab;
  const int64_t most_staged = group.staged_slabs();
  std::vector<std::byte*> slabs;
  for (; first < end; first += std::ssize(slabs)) {
    slabs.clear();
    for (int64_t i = first, staged = 0; i < end && staged < most_staged; ++i) {
      const StateBlock& block = BlockOf(layer, i);
      slabs.push_back(block.resident() ? block.slab(own).data() : staging + size * staged++);
      if (!block.resident()) ReadSlab(i, layer, {slabs.back(), size});
    }
    visit(first, slabs);
  }
}

void SequenceState::Update(int64_t layer, int64_t first, int64_t end, std::byte* staging,
                           const SlabVisitor& visit) {
  const auto size = static_cast<size_t>(layout_.GroupOf(layer).shape.slab_bytes);
  Read(layer, first, end, staging, [&](int64_t run, std::span<std::byte* const> slabs) {
    visit(run, slabs);
    for (int64_t i = 0; i < std::ssize(slabs); ++i) {
      if (!BlockOf(layer, run + i).resident()) WriteSlab(run + i, layer, {slabs[i], size});
    }
  });
}

void SequenceState::ReadSlab(int64_t block, int64_t layer, std::span<std::byte> out) {
  const auto [group, slab] = layout_.SlotOf(layer);
  if (!tables_[group][block]->ReadSlab(slab, out)) damaged_ = true;
}

void SequenceState::WriteSlab(int64_t block, int64_t layer, std::span<const std::byte> in) {
  const auto [group, slab] = layout_.SlotOf(layer);
  if (!tables_[group][block]->WriteSlab(slab, in)) damaged_ = true;
}

}  // namespace ballast
