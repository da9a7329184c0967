#include "core/weights/chunk.h"

#include <fcntl.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/base/log.h"

namespace ballast {

void HostCopy::Allow(Reservation charge) {
  const std::scoped_lock lock(mutex_);
  bytes_ = charge.bytes();
  charge_ = std::move(charge);
}

int64_t HostCopy::Drop() {
  const std::scoped_lock lock(mutex_);
  try {
    if (last_read_) std::exchange(last_read_, nullptr)->Await();
  } catch (const Error& error) {
    // Only a device that is lost fails here, and it reads nothing more. Destructors call this.
    Log(LogLevel::kDebug, "a transfer did not end: {}", error.what());
  }
  buffer_ = nullptr;
  charge_ = {};
  return bytes_.exchange(0);
}

bool HostCopy::made() {
  const std::scoped_lock lock(mutex_);
  return buffer_ != nullptr;
}

void Chunk::Read(int64_t offset, std::span<std::byte> to, PageCache page_cache) const {
  for (const Part& part : parts) {
    const int64_t begin = std::max(offset, part.offset);
    const int64_t count = std::min(offset + std::ssize(to), part.offset + part.bytes) - begin;
    if (count <= 0) continue;
    const int64_t from = part.file_offset + begin - part.offset;
    part.file->Read(from, count, to.data() + (begin - offset));
    // The kernel drops a large page only if the range covers it.
    if (page_cache == PageCache::kDrop)
      posix_fadvise(part.file->fd(), from - from % kPageBytes, count + from % kPageBytes,
                    POSIX_FADV_DONTNEED);
  }
}

}  // namespace ballast
