#include "core/cache/spill_folder.h"

#include <fcntl.h>

#include <cerrno>
#include <utility>

#include "core/base/error.h"
#include "core/base/log.h"

namespace ballast {

SpillFile::~SpillFile() { unlink(path_.c_str()); }

bool SpillFile::Write(int64_t offset, std::span<const std::byte> bytes) const {
  const Descriptor fd(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  return pwrite(fd.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

bool SpillFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  const Descriptor fd(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  return pread(fd.get(), bytes.data(), bytes.size(), offset) == std::ssize(bytes);
}

SpillFolder::SpillFolder(Path folder, MemoryManager& memory) : folder_(std::move(folder)), memory_(memory) {
  std::filesystem::create_directories(folder_);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    if (entry.path().extension() == ".spill") std::filesystem::remove(entry);
  }
}

int64_t SpillFolder::Obtainable(DeviceId from) const {
  if (frozen_) return 0;
  return memory_.Obtainable(kDisk) + (from == kHost ? 0 : memory_.Snapshot().uncommitted());
}

bool SpillFolder::CanTake(int64_t bytes, DeviceId from) const {
  // The first test spares a walk over all that is spilled.
  return (!frozen_ && bytes <= memory_.Snapshot(kDisk).uncommitted()) || bytes <= Obtainable(from);
}

std::optional<Reservation> SpillFolder::ReserveRam(int64_t bytes) {
  return frozen_ ? std::nullopt : memory_.TryReserve(Purpose::kState, bytes, false);
}

std::unique_ptr<SpillFile> SpillFolder::Create(int64_t bytes) {
  if (frozen_) return nullptr;
  std::optional<Reservation> charge = memory_.TryReserve(Purpose::kState, bytes, true, kDisk);
  if (!charge) return nullptr;
  const Path path = folder_ / Format("{}.spill", ++created_);
  auto file = std::make_unique<SpillFile>(std::move(*charge), path);
  // It is derived from callers' text. Allocating it now finds a full disk before a step depends on it.
  const Descriptor fd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  const int error = fd ? posix_fallocate(fd.get(), 0, bytes) : errno;
  if (error != 0 && !failing_)
    Log(LogLevel::kWarning, "cannot spill to {}: {}", path.native(), SystemMessage(error));
  failing_ = error != 0;
  return failing_ ? nullptr : std::move(file);
}

}  // namespace ballast
