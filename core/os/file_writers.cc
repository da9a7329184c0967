#include "core/os/file_writers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>

#include "core/base/error.h"

namespace ballast {
namespace {

enum class Writers : uint8_t { kNone, kSome, kUnknown };

Writers AskForWriters(const File& file) {
  // NFS and SMB refuse leases for other reasons too.
  constexpr auto kLocal = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs system{};
  if (fstatfs(file.fd(), &system) != 0 ||
      std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) == 0)
    return Writers::kUnknown;
  // A writer that comes during the lease raises a signal. This one is ignored.
  if (fcntl(file.fd(), F_SETSIG, SIGURG) != 0) return Writers::kUnknown;
  if (fcntl(file.fd(), F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
  fcntl(file.fd(), F_SETLEASE, F_UNLCK);
  return Writers::kNone;
}

void RefuseUnlessSettled(const File& file) {
  using std::chrono::seconds;
  struct stat status{};
  if (fstat(file.fd(), &status) != 0) file.FailChanged();
  const off_t hole = lseek(file.fd(), 0, SEEK_HOLE);
  const bool hollow = hole >= 0 && hole < status.st_size;
  // The daemon serves what it has itself just written, such as a tuned adapter.
  if (!hollow && status.st_uid == geteuid()) return;

  // A download into room that was taken first can stall for a long time.
  const seconds quiet = hollow ? seconds(60) : seconds(2);
  const auto since_epoch = [](const timespec& time) {
    return seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // A copy can carry a modification time from the future, but not a change time.
  const auto written = std::min(since_epoch(status.st_mtim), since_epoch(status.st_ctim));
  if (std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - written) >= quiet) return;
  FailFile("{} {}may be still being written; it is served once it has not changed for {} seconds",
           file.path().native(), hollow ? "has holes, and " : "", quiet.count());
}

}  // namespace

void RefuseIfBeingWritten(const File& file) {
  const Writers writers = AskForWriters(file);
  if (writers == Writers::kSome)
    FailFile("{} is still being written; it is served once it is closed", file.path().native());
  if (writers == Writers::kUnknown) RefuseUnlessSettled(file);
}

}  // namespace ballast
