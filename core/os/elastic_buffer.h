#pragma once

#include <cstddef>
#include <cstdint>

namespace ballast {

// Memory that grows and shrinks at its end, and never moves. Large pages are read faster, and a disk fills
// them in fewer pieces.
class ElasticBuffer {
 public:
  enum class Pages : uint8_t { kSmall, kLarge };

  // It takes addresses for `most` bytes, and no memory.
  ElasticBuffer(int64_t most, Pages pages);
  ElasticBuffer(const ElasticBuffer&) = delete;
  ElasticBuffer& operator=(const ElasticBuffer&) = delete;
  ~ElasticBuffer();

  std::byte* data() const { return data_; }
  // The most that it adds to the resident size when it has `bytes`.
  int64_t Footprint(int64_t bytes) const;
  // What it loses goes back to the kernel at once.
  void Resize(int64_t bytes);

 private:
  const int64_t page_bytes_;
  const int64_t mapped_bytes_;
  void* const mapping_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace ballast
