#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/units.h"
#include "core/os/file.h"

namespace ballast {

// The unit in which weights enter and leave memory.
inline constexpr int64_t kPageBytes = 2 * kMiB;

// Whether pages that leave the process also leave the kernel's cache.
enum class PageCache : uint8_t { kKeep, kDrop };

struct GuardedRange;

// A file mapped read-only on a page boundary. A fault maps its neighbours too, but never across that
// boundary, so touching only loaded pages keeps the resident size at exactly those pages.
//
// If the file is cut short under the mapping, reads give zeros instead of SIGBUS and Verify() throws.
// Thread-safe.
class MappedFile {
 public:
  MappedFile(std::shared_ptr<const File> file, PageCache page_cache);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::byte* data() const { return data_; }
  int64_t page_count() const;

  // What the page adds to the resident size. Only the last is short.
  int64_t PageBytes(int64_t page) const;

  // True if it has had to wait for the disk. One thread loads a page at a time.
  bool Load(int64_t page);
  // Several at once interrupt the other cores only once, to flush their TLBs.
  void Evict(int64_t page, int64_t count = 1) const;

  // False if anything read from the mapping so far may be wrong.
  bool Intact() const;
  void Verify() const;

 private:
  void Populate(int64_t page) const;
  // Has the kernel read the page again, which gives it a large page where the file system has them.
  void Recache(int64_t page) const;

  std::shared_ptr<const File> file_;
  PageCache page_cache_;
  int64_t bytes_;
  std::byte* data_ = nullptr;
  GuardedRange* guard_ = nullptr;

  // A file that has just been written is cached in small pages, which take many times as long to map. A page
  // that comes back is therefore read again, for as much time as mapping such pages has taken so far.
  std::vector<uint8_t> in_small_pages_;
  std::atomic<Clock::rep> recaching_credit_ = 0;
  std::atomic<int> recaching_failures_ = 0;  // In a row.
};

// Held while a few bytes are read from a file that will be mapped. If they had to come from the disk, their
// page leaves the kernel's cache again. A piece left there would make the kernel cache the rest in small
// pages too, which are far slower to map.
class PassingRead {
 public:
  PassingRead(const File& file, int64_t offset, int64_t bytes);
  PassingRead(const PassingRead&) = delete;
  PassingRead& operator=(const PassingRead&) = delete;
  ~PassingRead();

 private:
  const File& file_;
  int64_t begin_;
  int64_t end_;
  bool from_disk_;
};

}  // namespace ballast
