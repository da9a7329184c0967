#include "core/state/spill_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <ranges>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/os/draft_file.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

// Of what the kernel has yet to write: when a flush begins, when the copiers wait, and when every writer
// does.
constexpr int64_t kFlushFrom = kMostUnflushedBytes;
constexpr int64_t kMostSpareUnwritten = kMostUnflushedBytes * 3 / 2;
constexpr int64_t kMostUnwritten = 2 * kMostUnflushedBytes;
constexpr int kCopiers =
    2;  // One conversation leaves at a time, so one that comes back does not wait for it.

}  // namespace

SpillFile::~SpillFile() {
  folder_.Forget(*this);
  unlink(path_.c_str());
}

bool SpillFile::Make() const {
  // It is derived from callers' text. Allocating it now finds a full disk before a step depends on it.
  const Descriptor fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const int error = fd ? posix_fallocate(fd.get(), 0, charge_.bytes()) : errno;
  const bool was_failing = folder_.failing_.exchange(error != 0);
  if (error != 0 && !was_failing)
    Log(LogLevel::kWarning, "cannot spill to {}: {}", path_.native(), SystemMessage(error));
  return error == 0;
}

bool SpillFile::Write(int64_t offset, std::span<const std::byte> bytes) const {
  const Descriptor fd(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  const bool written = pwrite(fd.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes);
  folder_.CountWrite(*this, std::ssize(bytes));
  return written;
}

bool SpillFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  const Descriptor fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  return pread(fd.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

SpillFolder::SpillFolder(Path folder, MemoryManager& memory, const std::function<void()>& wake,
                         std::function<int(int)> sync)
    : folder_(std::move(folder)),
      memory_(memory),
      on_disk_(!IsInMemory(folder_)),
      sync_(std::move(sync)),
      flusher_(
          1, [] {}, "spill-flush"),
      copiers_(kCopiers, wake, "spill-copy") {
  std::filesystem::create_directories(folder_);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() == ".spill") std::filesystem::remove(entry);
  }
}

void SpillFolder::CountWrite(const SpillFile& file, int64_t bytes) {
  std::unique_lock lock(mutex_);
  // A sequence writes its last block again at every token, which adds no page.
  int64_t& unflushed = unflushed_[&file];
  const int64_t added = std::min(RoundUp(bytes, 4 * kKiB), file.charge_.bytes() - unflushed);
  unflushed += added;
  unflushed_bytes_ += added;
  if (unflushed_bytes_ >= kFlushFrom && !std::exchange(flushing_, true)) flusher_.Post([this] { Flush(); });
  flushed_.wait(lock, [this] { return unwritten_bytes() < kMostUnwritten; });
}

void SpillFolder::AwaitSpareRoom() {
  std::unique_lock lock(mutex_);
  flushed_.wait(lock, [this] { return unwritten_bytes() < kMostSpareUnwritten; });
}

void SpillFolder::Flush() {
  std::unique_lock lock(mutex_);
  while (unflushed_bytes_ >= kFlushFrom) {
    std::vector<Path> paths;
    for (const SpillFile* written : unflushed_ | std::views::keys) paths.push_back(written->path_);
    unflushed_.clear();
    flushing_bytes_ = std::exchange(unflushed_bytes_, 0);
    lock.unlock();
    // All are started before any is waited for. A write that fails shows as a wrong checksum.
    for (const bool waits : {false, true}) {
      for (const Path& path : paths) {
        const Descriptor fd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
        if (waits) {
          sync_(fd.get());
        } else {
          sync_file_range(fd.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
        }
      }
    }
    lock.lock();
    flushing_bytes_ = 0;
    flushed_.notify_all();
  }
  flushing_ = false;
}

void SpillFolder::Stop() {
  stopped_ = true;
  copiers_.Stop();
}

void SpillFolder::Forget(const SpillFile& file) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = unflushed_.extract(&file)) unflushed_bytes_ -= entry.mapped();
  flushed_.notify_all();
}

int64_t SpillFolder::Obtainable(DeviceId from) const {
  return (on_disk_ ? memory_.Obtainable(kDisk) : 0) + (from == kHost ? 0 : memory_.Snapshot().uncommitted());
}

bool SpillFolder::CanTake(int64_t bytes, DeviceId from) const {
  // The first test spares a walk over all that is spilled.
  return (on_disk_ && bytes <= memory_.Snapshot(kDisk).uncommitted()) || bytes <= Obtainable(from);
}

std::optional<Reservation> SpillFolder::ReserveRam(int64_t bytes) {
  return memory_.TryReserve(Purpose::kState, bytes, false);
}

std::unique_ptr<SpillFile> SpillFolder::Reserve(int64_t bytes) {
  if (!on_disk_) return nullptr;
  std::optional<Reservation> charge = memory_.TryReserve(Purpose::kState, bytes, true, kDisk);
  if (!charge) return nullptr;
  return std::make_unique<SpillFile>(*this, std::move(*charge), folder_ / Format("{}.spill", ++created_));
}

std::unique_ptr<SpillFile> SpillFolder::Create(int64_t bytes) {
  std::unique_ptr<SpillFile> file = Reserve(bytes);
  return file && file->Make() ? std::move(file) : nullptr;
}

}  // namespace ballast
