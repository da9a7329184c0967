#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace ballast {

// Anonymous memory that is mapped and unused, kept so that it need not be faulted in again. Ranges split and
// join, so what one size has freed serves any other. Sizes are whole pages. Not thread-safe.
class PageRanges {
 public:
  PageRanges() = default;
  PageRanges(const PageRanges&) = delete;
  PageRanges& operator=(const PageRanges&) = delete;
  ~PageRanges() { Unmap(bytes_); }

  // New memory, in large pages where it has room for them. Any part of it may be given here, or unmapped.
  static std::byte* Map(int64_t bytes);

  // From the smallest range that has enough, or null.
  std::byte* Take(int64_t bytes);
  void Give(std::byte* data, int64_t bytes);
  // Returns that many bytes to the kernel, or all there are, from the smallest ranges.
  void Unmap(int64_t bytes);

  int64_t bytes() const { return bytes_; }

 private:
  std::map<std::byte*, int64_t> ranges_;
  int64_t bytes_ = 0;
};

}  // namespace ballast
