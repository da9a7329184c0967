#include "core/state/sequence_state.h"

#include <algorithm>
#include <utility>

namespace ballast {

bool SequenceState::spilled() const {
  return std::ranges::any_of(blocks_, [](const BlockPtr& block) { return block && !block->resident(); });
}

int64_t SequenceState::bytes_on(DeviceId device) const {
  const int64_t count = std::ranges::count_if(
      blocks_, [&](const BlockPtr& block) { return block && block->place() == device; });
  return count == 0 ? 0 : count * shape_.block_charge(device);
}

bool SequenceState::LacksBlock(int64_t tokens) const {
  return shape_.recurrent ? blocks_.empty() : std::ssize(blocks_) * kBlockTokens < size_ + tokens;
}

void SequenceState::Adopt(BlockPtr block, int64_t index) {
  blocks_.resize(index);
  blocks_.push_back(std::move(block));
  size_ = (index + 1) * kBlockTokens;
}

void SequenceState::CopyFrom(const StateBlock& snapshot, int64_t size) {
  if (!blocks_[0]->CopyFrom(snapshot)) damaged_ = true;
  size_ = size;
}

void SequenceState::Slide() {
  if (shape_.window == 0) return;
  for (int64_t i = (size_ - shape_.window + 1) / kBlockTokens - 1; i >= 0 && blocks_[i]; --i)
    blocks_[i] = nullptr;
}

void SequenceState::Visit(int64_t layer, int64_t first, int64_t end, std::byte* staging, bool writes,
                          const SlabVisitor& visit) {
  const auto size = static_cast<size_t>(shape_.slab_bytes);
  std::vector<std::byte*> slabs;
  for (; first < end; first += std::ssize(slabs)) {
    slabs.clear();
    for (int64_t i = first, staged = 0; i < end && staged < shape_.staged_slabs(); ++i) {
      const StateBlock& block = *blocks_[i];
      slabs.push_back(block.resident() ? block.slab(layer).data() : staging + size * staged++);
      if (!block.resident()) ReadSlab(i, layer, {slabs.back(), size});
    }
    visit(first, slabs);
    for (int64_t i = 0; writes && i < std::ssize(slabs); ++i) {
      if (!blocks_[first + i]->resident()) WriteSlab(first + i, layer, {slabs[i], size});
    }
  }
}

}  // namespace ballast
