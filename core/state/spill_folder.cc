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

SpillFile::~SpillFile() {
  folder_.Forget(*this);
  unlink(path_.c_str());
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

SpillFolder::SpillFolder(Path folder, MemoryManager& memory)
    : folder_(std::move(folder)), memory_(memory), on_disk_(!IsInMemory(folder_)) {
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
  if (unflushed_bytes_ < 2 * kMostUnflushedBytes) return;
  std::vector<Path> paths;
  for (const SpillFile* written : std::exchange(unflushed_, {}) | std::views::keys)
    paths.push_back(written->path_);
  unflushed_bytes_ = 0;
  lock.unlock();
  // All are started before any is waited for. A write that fails shows as a wrong checksum.
  for (const bool waits : {false, true}) {
    for (const Path& path : paths) {
      const Descriptor fd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
      if (waits) {
        fdatasync(fd.get());
      } else {
        sync_file_range(fd.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      }
    }
  }
}

void SpillFolder::Forget(const SpillFile& file) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = unflushed_.extract(&file)) unflushed_bytes_ -= entry.mapped();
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

std::unique_ptr<SpillFile> SpillFolder::Create(int64_t bytes) {
  if (!on_disk_) return nullptr;
  std::optional<Reservation> charge = memory_.TryReserve(Purpose::kState, bytes, true, kDisk);
  if (!charge) return nullptr;
  const Path path = folder_ / Format("{}.spill", ++created_);
  auto file = std::make_unique<SpillFile>(*this, std::move(*charge), path);
  // It is derived from callers' text. Allocating it now finds a full disk before a step depends on it.
  const Descriptor fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const int error = fd ? posix_fallocate(fd.get(), 0, bytes) : errno;
  if (error != 0 && !failing_)
    Log(LogLevel::kWarning, "cannot spill to {}: {}", path.native(), SystemMessage(error));
  failing_ = error != 0;
  return failing_ ? nullptr : std::move(file);
}

}  // namespace ballast
