#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/os/descriptor.h"
#include "core/os/file.h"
#include "core/os/mapped_file.h"

namespace ballast {

// A file that is read in large pieces, in no order, so that the kernel must read nothing ahead. With
// PageCache::kDrop the disk writes straight into the caller's memory. Thread-safe.
class ScatteredFile {
 public:
  // Disks move whole blocks, to addresses that are multiples of this.
  static constexpr int64_t kBlockBytes = 4096;
  // The room that a read of `bytes` needs, wherever in the file it starts.
  static constexpr int64_t RoomFor(int64_t bytes) { return RoundUp(bytes, kBlockBytes) + kBlockBytes; }
  // Where in that room the byte at `offset` is put.
  static constexpr int64_t LeadOf(int64_t offset) { return offset % kBlockBytes; }

  // The file outlives it.
  ScatteredFile(const File& file, PageCache page_cache);

  // Whether reads pass the kernel's cache by, so that DirectReads can carry them out.
  bool direct() const { return direct_; }
  int fd() const { return fd_.get(); }
  // Has the kernel start to bring these bytes into its cache, and does not wait.
  void Announce(int64_t offset, int64_t bytes) const;
  // `room` is on a block's boundary. Throws kFailedPrecondition.
  void Read(int64_t offset, int64_t bytes, std::byte* room) const;

 private:
  const File& file_;
  Descriptor fd_;
  bool direct_ = false;
  bool drops_ = false;  // What it reads passes through the kernel's cache, and must leave that.
};

}  // namespace ballast
