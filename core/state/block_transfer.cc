#include "core/state/block_transfer.h"

#include <algorithm>
#include <utility>

namespace ballast {

BlockTransfer::BlockTransfer(SpillFolder& folder, std::vector<Copy> copies) {
  bool writes = false;
  for (const auto& [from, to] : copies) {
    from->AddPins(1);
    bytes_ += to->shape().block_charge(to->place());
    writes = writes || to->place() == kDisk;
  }
  shared_->copies = std::move(copies);
  folder.copiers().Post([&folder, writes, shared = shared_] { shared->Run(folder, writes); });
}

bool BlockTransfer::InUse() const {
  return std::ranges::any_of(shared_->copies, [](const Copy& copy) { return copy.from->pins() > 1; });
}

std::vector<BlockTransfer::Copy> BlockTransfer::End() {
  shared_->given_up = true;
  std::unique_lock lock(shared_->mutex);
  std::vector<Copy> copies = std::exchange(shared_->copies, {});
  const size_t whole = std::exchange(shared_->whole, 0);
  lock.unlock();
  for (const Copy& copy : copies) copy.from->AddPins(-1);
  copies.resize(whole);
  return copies;
}

void BlockTransfer::Shared::Run(SpillFolder& folder, bool writes) {
  try {
    // It waits for the disk without the lock, so that End() need not.
    while (!given_up && !folder.stopped() && CopyNextSlab()) {
      if (writes) folder.AwaitSpareRoom();
    }
  } catch (...) {
    failed = true;
  }
  ended = true;
}

bool BlockTransfer::Shared::CopyNextSlab() {
  const std::scoped_lock lock(mutex);
  if (whole == copies.size()) return false;
  const auto& [from, to] = copies[whole];
  failed = (slab == 0 && !to->MakeFile()) || !to->CopySlabFrom(*from, slab);
  if (failed) return false;
  slab = (slab + 1) % to->shape().layers;
  if (slab == 0) ++whole;
  return true;
}

}  // namespace ballast
