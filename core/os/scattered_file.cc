#include "core/os/scattered_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "core/base/error.h"
#include "core/base/format.h"

namespace ballast {

ScatteredFile::ScatteredFile(const File& file, PageCache page_cache) : file_(file) {
  // Both settings belong to an opening of the file, and its path may name another by now.
  fd_ = Descriptor(open(Format("/proc/self/fd/{}", file.fd()).c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd_) FailFile("cannot open {}: {}", file.path().native(), SystemMessage(errno));
  posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_RANDOM);
  // Some file systems have no direct reads.
  if (page_cache == PageCache::kKeep) return;
  direct_ = fcntl(fd_.get(), F_SETFL, O_DIRECT) == 0;
  drops_ = !direct_;
}

void ScatteredFile::Announce(int64_t offset, int64_t bytes) const {
  // The kernel cuts each call short at the disk's read-ahead, which is usually at least this.
  constexpr int64_t kMostInCall = 128 << 10;
  for (int64_t at = offset - LeadOf(offset); at < offset + bytes; at += kMostInCall)
    posix_fadvise(fd_.get(), at, std::min(kMostInCall, offset + bytes - at), POSIX_FADV_WILLNEED);
}

void ScatteredFile::Read(int64_t offset, int64_t bytes, std::byte* room) const {
  const int64_t begin = offset - LeadOf(offset);
  const int64_t needed = LeadOf(offset) + bytes;
  const int64_t whole = RoundUp(needed, kBlockBytes);
  for (int64_t done = 0; done < needed;) {
    const ssize_t got = pread(fd_.get(), room + done, whole - done, begin + done);
    if (got == 0) file_.FailChanged();
    if (got < 0 && errno != EINTR)
      FailFile("cannot read {}: {}", file_.path().native(), SystemMessage(errno));
    if (got > 0) done += got;
  }
  if (drops_) posix_fadvise(fd_.get(), begin, whole, POSIX_FADV_DONTNEED);
}

}  // namespace ballast
