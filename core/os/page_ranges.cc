#include "core/os/page_ranges.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "core/os/anonymous_buffer.h"

namespace ballast {

std::byte* PageRanges::Map(int64_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  madvise(data, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

std::byte* PageRanges::Take(int64_t bytes) {
  const auto best = std::ranges::min_element(
      ranges_, {}, [&](const auto& range) { return std::pair(range.second < bytes, range.second); });
  if (best == ranges_.end() || best->second < bytes) return nullptr;
  const auto [data, size] = *best;
  ranges_.erase(best);
  if (size > bytes) ranges_[data + bytes] = size - bytes;
  bytes_ -= bytes;
  return data;
}

void PageRanges::Give(std::byte* data, int64_t bytes) {
  bytes_ += bytes;
  if (const auto next = ranges_.extract(data + bytes)) bytes += next.mapped();
  const auto after = ranges_.lower_bound(data);
  const auto before = after == ranges_.begin() ? ranges_.end() : std::prev(after);
  const bool joins = before != ranges_.end() && before->first + before->second == data;
  (joins ? before->second : ranges_[data]) += bytes;
}

void PageRanges::Unmap(int64_t bytes) {
  while (bytes > 0 && !ranges_.empty()) {
    const auto smallest =
        std::ranges::min_element(ranges_, {}, [](const auto& range) { return range.second; });
    const int64_t cut = std::min(AnonymousBuffer::Footprint(bytes), smallest->second);
    smallest->second -= cut;
    munmap(smallest->first + smallest->second, cut);
    if (smallest->second == 0) ranges_.erase(smallest);
    bytes -= cut;
    bytes_ -= cut;
  }
}

}  // namespace ballast
