#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/cache/spill_folder.h"
#include "core/cache/state_shape.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {

// One block of state, in memory or spilled. It starts as zeros. Sequences and caches share it, so it must not
// change once it is full. Not thread-safe.
class StateBlock {
 public:
  // `charge` is of block_charge().
  StateBlock(const StateShape& shape, Reservation charge);
  StateBlock(const StateShape& shape, std::unique_ptr<SpillFile> file);

  bool resident() const { return file_ == nullptr; }
  const StateShape& shape() const { return shape_; }
  // While it is resident.
  std::span<std::byte> slab(int64_t layer) const;

  // While it is spilled. Each is false if the file is damaged or the disk fails.
  bool ReadSlab(int64_t layer, std::span<std::byte> out) const;
  bool WriteSlab(int64_t layer, std::span<const std::byte> in);

  // False, with nothing changed, if it cannot be done.
  bool Spill(SpillFolder& folder);
  // A resident copy of a spilled block, or null if it is damaged. The block itself stays spilled, since a
  // cache that shares it has stopped counting it.
  std::shared_ptr<StateBlock> ReadBack(Reservation charge) const;

  // While any cache holds it, it is charged as `cache`, and else as `state`.
  void AddCacheHolds(int count);

 private:
  StateShape shape_;
  Reservation charge_;
  AnonymousBuffer buffer_;
  std::unique_ptr<SpillFile> file_;
  std::vector<uint64_t> checksums_;  // Of each slab in the file; 0 if it has not been written.
  int cache_holds_ = 0;
};

using BlockPtr = std::shared_ptr<StateBlock>;

}  // namespace ballast
