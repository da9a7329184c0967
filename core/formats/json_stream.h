#pragma once

#include <cstdint>
#include <span>
#include <streambuf>
#include <string>
#include <string_view>

#include "core/formats/json_value.h"

namespace ballast {

// Hands a parser part of a file, a little at a time. The parser buffers each value outside the ledger, so
// it is to say when one ends, and one that is too long is refused.
class ChunkReader final : public std::streambuf {
 public:
  static constexpr int64_t kChunkBytes = 32 << 10;

  ChunkReader(const File& file, int64_t offset, int64_t bytes)
      : file_(file), offset_(offset), end_(offset + bytes), value_start_(offset) {}

  void MarkValueEnd() { value_start_ = offset_; }

 private:
  int_type underflow() override;

  const File& file_;
  std::string chunk_;
  int64_t offset_;
  const int64_t end_;
  int64_t value_start_;
};

// JsonValue::Read() for a large document. It leaves out every member with one of the `skipped` keys, and is
// charged for what it keeps as it goes.
JsonValue ReadJsonWithout(std::span<const std::string_view> skipped, const File& file, int64_t offset,
                          int64_t bytes, std::string source, MemoryManager& memory);

}  // namespace ballast
