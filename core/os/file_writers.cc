#include "core/os/file_writers.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>

#include "core/base/error.h"

namespace ballast {

void RefuseIfBeingWritten(const File& file) {
  // NFS and SMB refuse leases for other reasons too.
  constexpr auto kLocal = std::to_array<uint32_t>(
      {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, OVERLAYFS_SUPER_MAGIC});
  struct statfs system{};
  if (fstatfs(file.fd(), &system) != 0 ||
      std::ranges::count(kLocal, static_cast<uint32_t>(system.f_type)) == 0)
    return;
  // A writer that comes during the lease raises a signal. This one is ignored.
  if (fcntl(file.fd(), F_SETSIG, SIGURG) != 0) return;
  if (fcntl(file.fd(), F_SETLEASE, F_RDLCK) == 0) {
    fcntl(file.fd(), F_SETLEASE, F_UNLCK);
  } else if (errno == EAGAIN) {
    FailFile("{} is still being written; it is served once it is closed", file.path().native());
  }
}

}  // namespace ballast
