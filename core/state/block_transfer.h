#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/state/state_block.h"

namespace ballast {

// Has another thread copy blocks from RAM to disk, or back. It can be given up at any moment, and its memory
// and its files are then free at once. Only the scheduler's thread uses it.
class BlockTransfer {
 public:
  struct Copy {
    BlockPtr from;  // It is pinned meanwhile, and nobody may write to it.
    BlockPtr to;    // Nobody else has it. If it is on disk, its file is yet to be made.
  };

  BlockTransfer(SpillFolder& folder, std::vector<Copy> copies);
  BlockTransfer(const BlockTransfer&) = delete;
  BlockTransfer& operator=(const BlockTransfer&) = delete;
  ~BlockTransfer() { End(); }

  // All have been copied, or one could not be.
  bool ended() const { return shared_->ended; }
  bool failed() const { return shared_->failed; }
  // What the copies are charged.
  int64_t bytes() const { return bytes_; }
  // Whether a step has pinned any of the originals.
  bool InUse() const;

  // Waits for at most one slab, and returns the first so many, which have been copied whole.
  std::vector<Copy> End();

 private:
  struct Shared {
    void Run(SpillFolder& folder, bool writes);
    // False if there is no more to do.
    bool CopyNextSlab();

    std::atomic<bool> given_up = false;
    std::atomic<bool> ended = false;
    std::atomic<bool> failed = false;
    std::mutex mutex;  // Held while a slab is copied, and to change what follows.
    std::vector<Copy> copies;
    size_t whole = 0;
    int64_t slab = 0;  // Of the next copy.
  };

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  int64_t bytes_ = 0;
};

}  // namespace ballast
