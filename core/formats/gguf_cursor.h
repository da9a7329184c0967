#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "core/base/units.h"
#include "core/os/file.h"

namespace ballast {

// What a value of a GGUF file's metadata is made of. The numbers are the format's.
enum class GgufType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kF32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kF64,
};

// In bytes; 0 for a string and an array.
int64_t SizeOf(GgufType type);

// Is told of each range of a file before that is read.
using RangeFetcher = std::function<void(int64_t offset, int64_t bytes)>;

// Reads a GGUF header's values in order, through a buffer of kBufferBytes that its caller has charged. It
// never allocates for a length that the file claims. Throws kFailedPrecondition, naming the file.
class GgufCursor {
 public:
  static constexpr int64_t kBufferBytes = 64 * kKiB;

  GgufCursor(const File& file, int64_t offset, RangeFetcher fetch = {});

  int64_t offset() const { return offset_; }
  int64_t left() const { return file_.size() - offset_; }

  // A value of any whole type, or a bool. One above 2^63 - 1 is read as that.
  int64_t Integer(GgufType type);
  // A value of any type but a string or an array.
  double Number(GgufType type);
  // A string of up to kBufferBytes. It lasts until the next call.
  std::string_view String() { return Bytes(Count(1, "a string's length")); }

  // A count of things that take at least `each` bytes, and so must fit in the rest of the file.
  int64_t Count(int64_t each, std::string_view what);
  // Up to kBufferBytes, which last until the next call.
  std::string_view Bytes(int64_t count);
  void Skip(int64_t bytes);

 private:
  void RequireLeft(int64_t bytes) const;
  template <typename T>
  T Scalar();

  const File& file_;
  const RangeFetcher fetch_;
  int64_t offset_;
  int64_t buffer_start_ = 0;
  std::string buffer_;
};

}  // namespace ballast
