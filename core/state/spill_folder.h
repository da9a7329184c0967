#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "core/memory/memory_manager.h"
#include "core/os/file.h"

namespace ballast {

class SpillFolder;

// A scratch file, charged to the disk's quota, and deleted at its end. It holds no descriptor.
class SpillFile {
 public:
  SpillFile(SpillFolder& folder, Reservation charge, Path path)
      : folder_(folder), charge_(std::move(charge)), path_(std::move(path)) {}
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile();

  // Each is false if it fails. What is spilled can be recomputed, so that is no error.
  bool Write(int64_t offset, std::span<const std::byte> bytes) const;
  bool Read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  friend class SpillFolder;

  SpillFolder& folder_;
  Reservation charge_;
  Path path_;
};

// Where state goes when memory is short. Nothing in it outlasts the process, and it outlives its files. Only
// the scheduler's thread uses it, but any may read and write a file that it has to itself.
class SpillFolder {
 public:
  // Empties the folder.
  SpillFolder(Path folder, MemoryManager& memory);

  // False on tmpfs, where spilling would take the memory that it is meant to free.
  bool on_disk() const { return on_disk_; }
  // The most that the tiers below a device could take from it now, and whether that is `bytes`.
  int64_t Obtainable(DeviceId from) const;
  bool CanTake(int64_t bytes, DeviceId from) const;
  // For a block that leaves a GPU. It displaces nothing: what RAM holds goes on to disk by its own order.
  std::optional<Reservation> ReserveRam(int64_t bytes);
  // Null if the quota, or the disk itself, has no room.
  std::unique_ptr<SpillFile> Create(int64_t bytes);

 private:
  friend class SpillFile;

  void CountWrite(const SpillFile& file, int64_t bytes);
  void Forget(const SpillFile& file);

  Path folder_;
  MemoryManager& memory_;
  int64_t created_ = 0;
  const bool on_disk_;
  std::mutex mutex_;  // Guards the next two.
  // The files that have been written since the last flush, and at most how much of each is not on disk.
  std::map<const SpillFile*, int64_t> unflushed_;
  int64_t unflushed_bytes_ = 0;
  bool failing_ = false;
};

}  // namespace ballast
