#include "core/os/anonymous_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

#include "core/base/arithmetic.h"

namespace ballast {

int64_t AnonymousBuffer::Footprint(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return RoundUp(bytes, page);
}

AnonymousBuffer::AnonymousBuffer(int64_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  // One call for all the pages is several times cheaper than a fault for each.
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  data_ = static_cast<std::byte*>(data);
}

AnonymousBuffer::~AnonymousBuffer() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace ballast
