#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/state/state_block.h"

namespace ballast {

// What a model remembers of one sequence's first size() tokens. Not thread-safe.
class SequenceState {
 public:
  // Takes the index of a block, and one layer's slabs of it and those that follow.
  using SlabVisitor = std::function<void(int64_t first_block, std::span<std::byte* const> slabs)>;

  SequenceState() = default;
  explicit SequenceState(const StateShape& shape) : shape_(shape) {}

  const StateShape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  // By position / kBlockTokens; null for those that have left the window.
  const std::vector<BlockPtr>& blocks() const { return blocks_; }
  bool spilled() const;
  int64_t bytes_on(DeviceId device) const;

  // To grow: add the blocks that are lacking, and then extend.
  bool LacksBlock(int64_t tokens) const;
  void AddBlock(BlockPtr block) { blocks_.push_back(std::move(block)); }
  void Extend(int64_t tokens) { size_ += tokens; }
  // Makes a full block of attention state the last, at `index`.
  void Adopt(BlockPtr block, int64_t index);
  // Makes a recurrent state, which has its block, that of a resident snapshot after `size` tokens.
  void CopyFrom(const StateBlock& snapshot, int64_t size);
  // With one of the same content.
  void Replace(int64_t index, BlockPtr block) { blocks_[index] = std::move(block); }
  // Lets go of the blocks that no later token can see.
  void Slide();
  // Takes back an Extend() of attention state, whose step has failed.
  void Retract(int64_t size) { size_ = size; }
  void Clear() { *this = SequenceState(shape_); }

  // On the CPU, visits blocks `first` to `end` in order: all at once if they are resident, and else in runs,
  // with spilled slabs passing through `staging`, which has room for staged_slabs().
  void Read(int64_t layer, int64_t first, int64_t end, std::byte* staging, const SlabVisitor& visit) {
    Visit(layer, first, end, staging, false, visit);
  }
  void Update(int64_t layer, int64_t first, int64_t end, std::byte* staging, const SlabVisitor& visit) {
    Visit(layer, first, end, staging, true, visit);
  }
  // One slab of a block, wherever it is.
  void ReadSlab(int64_t block, int64_t layer, std::span<std::byte> out) {
    if (!blocks_[block]->ReadSlab(layer, out)) damaged_ = true;
  }
  void WriteSlab(int64_t block, int64_t layer, std::span<const std::byte> in) {
    if (!blocks_[block]->WriteSlab(layer, in)) damaged_ = true;
  }
  // A visit met a damaged file, so nothing computed from it can be used.
  bool damaged() const { return damaged_; }

 private:
  void Visit(int64_t layer, int64_t first, int64_t end, std::byte* staging, bool writes,
             const SlabVisitor& visit);

  StateShape shape_;
  std::vector<BlockPtr> blocks_;
  int64_t size_ = 0;
  bool damaged_ = false;
};

}  // namespace ballast
