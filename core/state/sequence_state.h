#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "core/state/state_block.h"
#include "core/state/state_layout.h"

namespace ballast {

// What a model remembers of one sequence's first size() tokens: a table of blocks for each group of its
// layers. Not thread-safe.
class SequenceState {
 public:
  // Takes the index of a block, and one layer's slabs of it and those that follow.
  using SlabVisitor = std::function<void(int64_t first_block, std::span<std::byte* const> slabs)>;

  SequenceState() = default;
  explicit SequenceState(const StateLayout& layout) : layout_(layout), tables_(layout.groups().size()) {}

  const StateLayout& layout() const { return layout_; }
  int64_t size() const { return size_; }
  // A KV cache's are by position / kBlockTokens, with null for those that have left the window.
  const std::vector<BlockPtr>& table(size_t group) const { return tables_[group]; }
  const StateBlock& BlockOf(int64_t layer, int64_t index) const {
    return *tables_[layout_.SlotOf(layer).group][index];
  }
  // All that it holds.
  auto blocks() const {
    return tables_ | std::views::join |
           std::views::filter([](const BlockPtr& block) { return block != nullptr; });
  }
  bool spilled() const;
  int64_t bytes_on(DeviceId device) const;
  // What it takes on the heap, wherever its blocks are.
  int64_t bookkeeping_bytes() const;

  // To grow: add blocks until no group lacks one, and then extend.
  std::optional<size_t> GroupLackingBlock(int64_t tokens) const;
  void AddBlock(size_t group, BlockPtr block) { tables_[group].push_back(std::move(block)); }
  void Extend(int64_t tokens) { size_ += tokens; }
  // Takes back an Extend() whose step has failed. False, with nothing changed, if that step may have advanced
  // a recurrent state, which cannot be undone.
  bool Retract(int64_t size);
  // Takes back the last tokens of a step, which no recurrent state has taken in, with the blocks that only
  // they needed.
  void Reject(int64_t tokens);

  // To skip ahead: give each KV cache the full blocks that it will read, restore each recurrent state, which
  // must have its block, from a resident snapshot, and then skip.
  void SetBlock(size_t group, int64_t index, BlockPtr block);
  void Restore(size_t group, const StateBlock& snapshot);
  void SkipTo(int64_t size);

  // Lets go of the blocks that no later token can see.
  void Slide();
  void Clear() { *this = SequenceState(layout_); }

  // On the CPU, visits a layer's slabs of blocks `first` to `end` in order: all at once if they are resident,
  // and else in runs, with spilled slabs passing through `staging`, which has the layout's staging_bytes().
  void Read(int64_t layer, int64_t first, int64_t end, std::byte* staging, const SlabVisitor& visit);
  // The same, for a visitor that changes them.
  void Update(int64_t layer, int64_t first, int64_t end, std::byte* staging, const SlabVisitor& visit);
  // A layer's slab of one block, wherever it is.
  void ReadSlab(int64_t block, int64_t layer, std::span<std::byte> out);
  void WriteSlab(int64_t block, int64_t layer, std::span<const std::byte> in);

  // A visit met a damaged file, so nothing computed from it can be used.
  bool damaged() const { return damaged_; }

 private:
  StateLayout layout_;
  std::vector<std::vector<BlockPtr>> tables_;
  int64_t size_ = 0;
  bool damaged_ = false;
};

}  // namespace ballast
