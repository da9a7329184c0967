#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

// A scratch file, charged to the disk's quota, and deleted at its end. It holds no descriptor.
class SpillFile {
 public:
  SpillFile(Reservation charge, Path path) : charge_(std::move(charge)), path_(std::move(path)) {}
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  // Each is false if it fails. What is spilled can be recomputed, so that is no error.
  bool Write(int64_t offset, std::span<const std::byte> bytes) const;
  bool Read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  Reservation charge_;
  Path path_;
};

// Where state goes when memory is short. Nothing in it outlasts the process. Not thread-safe.
class SpillFolder {
 public:
  // Nothing is spilled while this lives, since kernels hold blocks' addresses.
  class Freeze {
   public:
    explicit Freeze(SpillFolder& folder) : folder_(folder) { folder_.frozen_ = true; }
    Freeze(const Freeze&) = delete;
    Freeze& operator=(const Freeze&) = delete;
    ~Freeze() { folder_.frozen_ = false; }

   private:
    SpillFolder& folder_;
  };

  // Empties the folder.
  SpillFolder(Path folder, MemoryManager& memory);

  // The most that the tiers below a device could take from it now, and whether that is `bytes`.
  int64_t Obtainable(DeviceId from) const;
  bool CanTake(int64_t bytes, DeviceId from) const;
  // For a block that leaves a GPU. It displaces nothing: what RAM holds goes on to disk by its own order.
  std::optional<Reservation> ReserveRam(int64_t bytes);
  // Null if the quota, or the disk itself, has no room.
  std::unique_ptr<SpillFile> Create(int64_t bytes);

 private:
  Path folder_;
  MemoryManager& memory_;
  int64_t created_ = 0;
  bool failing_ = false;
  bool frozen_ = false;
};

}  // namespace ballast
