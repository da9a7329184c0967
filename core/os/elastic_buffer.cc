#include "core/os/elastic_buffer.h"

#include <sys/mman.h>

#include <cerrno>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/base/format.h"
#include "core/base/units.h"
#include "core/os/anonymous_buffer.h"
#include "core/os/mapped_file.h"

namespace ballast {
namespace {

[[noreturn]] void FailToMap(int64_t bytes) {
  Fail(ErrorCode::kResourceExhausted, "the system refused {} of memory: {}", FormatBytes(bytes),
       SystemMessage(errno));
}

}  // namespace

ElasticBuffer::ElasticBuffer(int64_t most, Pages pages)
    : page_bytes_(pages == Pages::kLarge ? kPageBytes : AnonymousBuffer::Footprint(1)),
      mapped_bytes_(Footprint(most) + page_bytes_),
      mapping_(mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
  if (mapping_ == MAP_FAILED) FailToMap(most);
  const auto address = reinterpret_cast<intptr_t>(mapping_);
  data_ = static_cast<std::byte*>(mapping_) + (RoundUp(address, page_bytes_) - address);
  madvise(mapping_, mapped_bytes_, pages == Pages::kLarge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

ElasticBuffer::~ElasticBuffer() { munmap(mapping_, mapped_bytes_); }

int64_t ElasticBuffer::Footprint(int64_t bytes) const { return RoundUp(bytes, page_bytes_); }

void ElasticBuffer::Resize(int64_t bytes) {
  const int64_t size = Footprint(bytes);
  if (size > size_ && mprotect(data_ + size_, size - size_, PROT_READ | PROT_WRITE) != 0)
    FailToMap(size - size_);
  if (size < size_) {
    mprotect(data_ + size, size_ - size, PROT_NONE);
    madvise(data_ + size, size_ - size, MADV_DONTNEED);
  }
  size_ = size;
}

}  // namespace ballast
