#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace ballast {

// Zeroed memory straight from the kernel, so that freeing it lowers the resident size at once.
class AnonymousBuffer {
 public:
  // The most that a buffer of `bytes` adds to the resident size.
  static int64_t Footprint(int64_t bytes);

  AnonymousBuffer() = default;
  explicit AnonymousBuffer(int64_t bytes);
  AnonymousBuffer(AnonymousBuffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  AnonymousBuffer& operator=(AnonymousBuffer other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~AnonymousBuffer();

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace ballast
