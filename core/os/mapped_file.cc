#include "core/os/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/os/anonymous_buffer.h"

namespace ballast {

// A mapping that the SIGBUS handler knows. Lock-free, since the handler reads it.
struct GuardedRange {
  std::atomic<std::byte*> begin = nullptr;
  std::atomic<int64_t> bytes = 0;
  std::atomic<bool> faulted = false;
};

namespace {

constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older C libraries do not name.

std::array<GuardedRange, 8192> guarded_ranges;
struct sigaction previous_action;

void OnBusError(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  for (GuardedRange& range : guarded_ranges) {
    std::byte* begin = range.begin;
    if (begin == nullptr || address < begin || address >= begin + range.bytes) continue;
    range.faulted = true;
    // Reads of untouched anonymous memory share the zero page, so this takes no memory.
    if (mmap(begin, range.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
      return;
    }
  }
  sigaction(SIGBUS, &previous_action, nullptr);  // Not ours: the retried access meets the old handler.
}

GuardedRange* Guard(std::byte* begin, int64_t bytes) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_action);
  });
  for (GuardedRange& range : guarded_ranges) {
    std::byte* vacant = nullptr;
    if (!range.begin.compare_exchange_strong(vacant, begin)) continue;
    range.faulted = false;
    range.bytes = bytes;
    return &range;
  }
  return nullptr;
}

// Reserves a page more than needed, maps the file at the boundary inside, and returns the rest.
std::byte* MapAligned(const File& file, int64_t bytes) {
  void* reserved = mmap(nullptr, bytes + kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) FailFile("cannot map {}: {}", file.path().native(), SystemMessage(errno));
  const auto address = reinterpret_cast<intptr_t>(reserved);
  const int64_t lead = RoundUp(address, kPageBytes) - address;
  std::byte* data = static_cast<std::byte*>(reserved) + lead;
  if (mmap(data, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file.fd(), 0) == MAP_FAILED) {
    const int error = errno;
    munmap(reserved, bytes + kPageBytes);
    FailFile("cannot map {}: {}", file.path().native(), SystemMessage(error));
  }
  if (lead > 0) munmap(reserved, lead);
  munmap(data + bytes, kPageBytes - lead);
  return data;
}

// False, too, if the file system cannot tell.
bool IsUncached(const File& file, int64_t offset) {
  char byte = 0;
  const iovec into{&byte, 1};
  return preadv2(file.fd(), &into, 1, offset, RWF_NOWAIT) < 0 && errno == EAGAIN;
}

// By the kernel's counts for this thread.
struct Faults {
  static Faults SoFar() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return {usage.ru_minflt + usage.ru_majflt, usage.ru_majflt + usage.ru_inblock};
  }

  int64_t all = 0;
  int64_t disk_activity = 0;
};

}  // namespace

MappedFile::MappedFile(std::shared_ptr<const File> file, PageCache page_cache)
    : file_(std::move(file)), page_cache_(page_cache), bytes_(AnonymousBuffer::Footprint(file_->size())) {
  in_small_pages_.resize(page_count());
  data_ = MapAligned(*file_, bytes_);
  guard_ = Guard(data_, bytes_);
  if (guard_ == nullptr) {
    munmap(data_, bytes_);
    Fail(ErrorCode::kResourceExhausted, "{} weight files are open, which is the limit; unload some models",
         guarded_ranges.size());
  }
  const bool large_pages = madvise(data_, bytes_, MADV_HUGEPAGE) == 0;
  if (page_cache_ == PageCache::kDrop) {
    // Readahead would refill the cache, but without large pages a fault then reads only 4 KiB.
    if (large_pages) madvise(data_, bytes_, MADV_RANDOM);
    fdatasync(file_->fd());  // The dirty pages of a fresh copy cannot be dropped.
    posix_fadvise(file_->fd(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

MappedFile::~MappedFile() {
  guard_->bytes = 0;
  guard_->begin = nullptr;
  munmap(data_, bytes_);
  if (page_cache_ == PageCache::kDrop) posix_fadvise(file_->fd(), 0, 0, POSIX_FADV_DONTNEED);
}

int64_t MappedFile::page_count() const { return CeilDiv(bytes_, kPageBytes); }

int64_t MappedFile::PageBytes(int64_t page) const { return std::min(kPageBytes, bytes_ - page * kPageBytes); }

bool MappedFile::Load(int64_t page) {
  constexpr int kMostFailures = 8;  // Then the file system has no large pages, or the machine has none free.
  const bool came_back_small =
      page_cache_ == PageCache::kKeep && in_small_pages_[page] != 0 && recaching_failures_ < kMostFailures;
  const bool recaches = came_back_small && recaching_credit_ > 0;
  const Clock::time_point began = Clock::now();
  const Faults before = Faults::SoFar();
  if (recaches) Recache(page);
  Populate(page);
  const Faults after = Faults::SoFar();
  const Clock::rep time = (Clock::now() - began).count();

  // A sandbox's kernel may count nothing, and then it could have been the disk.
  const bool from_disk = after.disk_activity > before.disk_activity || after.all == before.all;
  const bool small = after.all - before.all > 1;
  in_small_pages_[page] = small && !from_disk && PageBytes(page) == kPageBytes ? 1 : 0;
  if (recaches) {
    recaching_credit_ -= time;
    recaching_failures_ = small ? recaching_failures_ + 1 : 0;
  } else if (came_back_small && !from_disk) {
    recaching_credit_ += time;
  }
  return from_disk && !recaches;
}

void MappedFile::Recache(int64_t page) const {
  // Dirty pages cannot be dropped.
  sync_file_range(file_->fd(), page * kPageBytes, kPageBytes,
                  SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  posix_fadvise(file_->fd(), page * kPageBytes, kPageBytes, POSIX_FADV_DONTNEED);
  // Before Linux 6.14 the table of its small pages stays until it is unmapped, and keeps a large page out.
  std::byte* begin = data_ + page * kPageBytes;
  if (mmap(begin, kPageBytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file_->fd(), page * kPageBytes) !=
      MAP_FAILED)
    madvise(begin, kPageBytes, MADV_HUGEPAGE);
}

void MappedFile::Populate(int64_t page) const {
  std::byte* begin = data_ + page * kPageBytes;
  if (madvise(begin, PageBytes(page), kPopulateRead) == 0) return;
  // Linux before 5.14 lacks the call, and a cut file fails it. Touching serves for the one and marks the
  // other.
  for (int64_t at = 0; at < PageBytes(page); at += 4 * kKiB) {
    [[maybe_unused]] const std::byte touched = *static_cast<const volatile std::byte*>(begin + at);
  }
}

void MappedFile::Evict(int64_t page, int64_t count) const {
  const int64_t bytes = (count - 1) * kPageBytes + PageBytes(page + count - 1);
  madvise(data_ + page * kPageBytes, bytes, MADV_DONTNEED);
  if (page_cache_ == PageCache::kDrop)
    posix_fadvise(file_->fd(), page * kPageBytes, bytes, POSIX_FADV_DONTNEED);
}

// A cut inside the last small page, or an overwrite in place, raises no signal.
bool MappedFile::Intact() const { return !guard_->faulted && !file_->Changed(); }

void MappedFile::Verify() const {
  if (!Intact()) file_->FailChanged();
}

PassingRead::PassingRead(const File& file, int64_t offset, int64_t bytes)
    : file_(file),
      begin_(offset - offset % kPageBytes),
      end_(RoundUp(offset + bytes, kPageBytes)),
      from_disk_(bytes > 0 && IsUncached(file, offset)) {}

PassingRead::~PassingRead() {
  if (from_disk_) posix_fadvise(file_.fd(), begin_, end_ - begin_, POSIX_FADV_DONTNEED);
}

}  // namespace ballast
