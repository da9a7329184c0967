#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "core/base/worker.h"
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
  bool Make() const;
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
//
// Pages that the kernel has yet to write count against the cgroup's memory, so a thread of its own flushes
// them. A writer waits only when it is that far ahead of the disk that they would pass their bound.
class SpillFolder {
 public:
  // Empties the folder. `wake` is called, on another thread, after each task of the copiers(). `sync` waits
  // until a file is on disk.
  SpillFolder(Path folder, MemoryManager& memory, const std::function<void()>& wake,
              std::function<int(int)> sync = fdatasync);

  // False on tmpfs, where spilling would take the memory that it is meant to free.
  bool on_disk() const { return on_disk_; }
  // The most that the tiers below a device could take from it now, and whether that is `bytes`.
  int64_t Obtainable(DeviceId from) const;
  bool CanTake(int64_t bytes, DeviceId from) const;
  // For a block that leaves a GPU. It displaces nothing: what RAM holds goes on to disk by its own order.
  std::optional<Reservation> ReserveRam(int64_t bytes);
  // Null if the quota, or the disk itself, has no room.
  std::unique_ptr<SpillFile> Create(int64_t bytes);
  // The same, but it takes only the quota, and leaves the file to be made by another thread.
  std::unique_ptr<SpillFile> Reserve(int64_t bytes);

  // The threads that BlockTransfers run on.
  Worker& copiers() { return copiers_; }
  // For those: waits until they can write, and leave the other writers room to do so without waiting.
  void AwaitSpareRoom();
  bool stopped() const { return stopped_; }
  // The copiers copy nothing afterwards.
  void Stop();

 private:
  friend class SpillFile;

  void CountWrite(const SpillFile& file, int64_t bytes);
  void Forget(const SpillFile& file);
  void Flush();
  int64_t unwritten_bytes() const { return unflushed_bytes_ + flushing_bytes_; }

  Path folder_;
  MemoryManager& memory_;
  int64_t created_ = 0;
  const bool on_disk_;
  const std::function<int(int)> sync_;
  std::atomic<bool> failing_ = false;
  std::atomic<bool> stopped_ = false;

  std::mutex mutex_;  // Guards the next four.
  // The files that have been written since the last flush began, and at most how much of each is not on disk.
  std::map<const SpillFile*, int64_t> unflushed_;
  int64_t unflushed_bytes_ = 0;
  int64_t flushing_bytes_ = 0;
  bool flushing_ = false;  // Flush() is running, or is about to.
  std::condition_variable flushed_;

  Worker flusher_;
  Worker copiers_;
};

}  // namespace ballast
