#include "core/cache/sequence_state.h"

#include <algorithm>
#include <utility>

namespace ballast {

bool SequenceState::spilled() const {
  return std::ranges::any_of(blocks_, [](const BlockPtr& block) { return block && !block->resident(); });
}

int64_t SequenceState::resident_bytes() const {
  return shape_.block_charge() *
         std::ranges::count_if(blocks_, [](const BlockPtr& block) { return block && block->resident(); });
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
  StateBlock& own = *blocks_[0];
  for (int64_t layer = 0; layer < shape_.layers; ++layer) {
    if (own.resident()) {
      std::ranges::copy(snapshot.slab(layer), own.slab(layer).begin());
    } else if (!own.WriteSlab(layer, snapshot.slab(layer))) {
      damaged_ = true;
    }
  }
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
      if (!block.resident() && !block.ReadSlab(layer, {slabs.back(), size})) damaged_ = true;
    }
    visit(first, slabs);
    for (int64_t i = 0; writes && i < std::ssize(slabs); ++i) {
      StateBlock& block = *blocks_[first + i];
      if (!block.resident() && !block.WriteSlab(layer, {slabs[i], size})) damaged_ = true;
    }
  }
}

}  // namespace ballast
