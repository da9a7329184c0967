#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "core/os/anonymous_buffer.h"
#include "core/state/block_shape.h"
#include "core/state/spill_folder.h"

namespace ballast {

// One block of state. It is resident where its model runs, or else spilled: from a GPU to RAM, and from
// either to disk. It starts as zeros. Sequences and caches share it, so it must not change once it is full.
// Only the scheduler's thread uses it, apart from the content of one that is pinned.
class StateBlock {
 public:
  // An entry of a cache. It hears what the block's other holders do, so that its cache can keep running sums.
  class Holder {
   public:
    virtual ~Holder() = default;
    // The block has been spilled. The holder may let go of it here.
    virtual void Moved(const StateBlock& block, DeviceId from) = 0;
    // The block's other holders have let go, though a sequence may still have it.
    virtual void LeftAlone() {}
  };

  // On the device of `charge`, which is of block_charge() there. Null if a GPU's driver refuses the memory.
  static std::shared_ptr<StateBlock> Make(const BlockShape& shape, Reservation charge);
  StateBlock(const BlockShape& shape, Reservation charge);
  StateBlock(const BlockShape& shape, std::unique_ptr<SpillFile> file);

  DeviceId place() const { return file_ ? kDisk : charge_.device(); }
  bool resident() const { return place() == shape_.home(); }
  const BlockShape& shape() const { return shape_; }

  // While it is in RAM,
  std::span<std::byte> slab(int64_t index) const;
  // and while it is on a GPU.
  const Buffer& on_gpu() const { return *on_gpu_; }
  // Wherever it is. Each is false if its file is damaged or the disk fails.
  bool ReadSlab(int64_t index, std::span<std::byte> out) const;
  bool WriteSlab(int64_t index, std::span<const std::byte> in);
  bool CopyFrom(const StateBlock& other);
  // One of the two is in RAM.
  bool CopySlabFrom(const StateBlock& other, int64_t index);
  // For one whose file has only been reserved. False if the disk has no room.
  bool MakeFile() const { return !file_ || file_->Make(); }

  // Moves it down, to the first tier that has room. False, with nothing changed, if none has or it is pinned.
  bool Spill(SpillFolder& folder);
  // Moves one that is not pinned down to where a `copy` of it is, which is left with its old memory.
  void SwapPlaces(StateBlock& copy);
  // A resident copy of a spilled block, or null if it is damaged. The block itself stays spilled, since a
  // cache that shares it has stopped counting it.
  std::shared_ptr<StateBlock> ReadBack(Reservation charge) const;

  // A step pins the blocks that it reads or writes, since its kernels hold their addresses. So does a
  // BlockTransfer.
  void AddPins(int count) { pins_ += count; }
  int pins() const { return pins_; }
  bool pinned() const { return pins_ > 0; }

  // While any cache holds it, it is charged as `cache`, and else as `state`.
  void AddHolder(Holder& holder);
  void RemoveHolder(Holder& holder);
  size_t holders() const { return holders_.size(); }

 private:
  bool MoveTo(StateBlock lower);
  void TellHolders(DeviceId from);
  void Relabel();

  BlockShape shape_;
  Reservation charge_;
  AnonymousBuffer in_ram_;
  BufferPtr on_gpu_;
  std::unique_ptr<SpillFile> file_;
  std::vector<uint64_t> checksums_;  // Of each slab in the file; 0 if it has not been written.
  std::set<Holder*> holders_;
  int pins_ = 0;
};

using BlockPtr = std::shared_ptr<StateBlock>;

}  // namespace ballast
