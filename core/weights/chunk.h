#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/device/accelerator.h"
#include "core/os/mapped_file.h"

namespace ballast {

// A page-locked copy of a chunk that streams again and again, which the device fetches with no work by the
// CPU. Its charge is taken first, and its memory when the chunk is next read. Thread-safe.
class HostCopy {
 public:
  ~HostCopy() { Drop(); }

  void Allow(Reservation charge);
  // Waits for any transfer out of it. Returns the bytes that it freed.
  int64_t Drop();
  int64_t bytes() const { return bytes_; }
  bool made();

 private:
  friend class Uploader;

  std::atomic<int64_t> bytes_ = 0;
  std::mutex mutex_;  // Guards what follows.
  Reservation charge_;
  BufferPtr buffer_;
  EventPtr last_read_;
};

// Consecutive slices of a model's matrices: what enters and leaves a GPU together.
struct Chunk {
  struct Part {
    const File* file = nullptr;
    int64_t file_offset = 0;
    int64_t bytes = 0;
    int64_t offset = 0;  // In the chunk.
  };

  // Reads from the files what lies at `offset` in the chunk.
  void Read(int64_t offset, std::span<std::byte> to, PageCache page_cache) const;

  std::vector<Part> parts;
  int64_t bytes = 0;
  bool stays = false;

  Reservation charge;
  BufferPtr kept;                    // Null if it streams through the window.
  std::atomic<bool> filled = false;  // `kept` has its content.
  bool streamed = false;
  HostCopy copy;
};

}  // namespace ballast
