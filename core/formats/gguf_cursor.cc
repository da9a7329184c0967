#include "core/formats/gguf_cursor.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "core/base/error.h"
#include "core/kernels/unaligned.h"

namespace ballast {

int64_t SizeOf(GgufType type) {
  constexpr auto kSizes = std::to_array<int64_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
  return kSizes[static_cast<size_t>(type)];
}

GgufCursor::GgufCursor(const File& file, int64_t offset, RangeFetcher fetch)
    : file_(file), fetch_(std::move(fetch)), offset_(offset) {}

template <typename T>
T GgufCursor::Scalar() {
  return ReadUnaligned<T>(Bytes(sizeof(T)).data());
}

int64_t GgufCursor::Integer(GgufType type) {
  switch (type) {
    case GgufType::kUint8:
    case GgufType::kBool:
      return Scalar<uint8_t>();
    case GgufType::kInt8:
      return Scalar<int8_t>();
    case GgufType::kUint16:
      return Scalar<uint16_t>();
    case GgufType::kInt16:
      return Scalar<int16_t>();
    case GgufType::kUint32:
      return Scalar<uint32_t>();
    case GgufType::kInt32:
      return Scalar<int32_t>();
    case GgufType::kUint64:
      return static_cast<int64_t>(
          std::min<uint64_t>(Scalar<uint64_t>(), std::numeric_limits<int64_t>::max()));
    case GgufType::kInt64:
      return Scalar<int64_t>();
    default:
      FailFile("{} is damaged: the value at byte {} is not a whole number", file_.path().native(), offset_);
  }
}

double GgufCursor::Number(GgufType type) {
  if (type == GgufType::kF32) return Scalar<float>();
  return type == GgufType::kF64 ? Scalar<double>() : static_cast<double>(Integer(type));
}

int64_t GgufCursor::Count(int64_t each, std::string_view what) {
  const auto count = Scalar<uint64_t>();
  if (count > static_cast<uint64_t>(left() / each)) {
    FailFile(
        "{} is truncated or damaged: {}, at byte {}, is {}, which does not fit in the {} bytes that follow; "
        "download or copy it again",
        file_.path().native(), what, offset_ - 8, count, left());
  }
  return static_cast<int64_t>(count);
}

std::string_view GgufCursor::Bytes(int64_t count) {
  RequireLeft(count);
  if (count > kBufferBytes) {
    FailFile("{} is damaged: the string at byte {} has {} bytes, but at most {} are expected",
             file_.path().native(), offset_, count, kBufferBytes);
  }
  if (offset_ + count > buffer_start_ + std::ssize(buffer_)) {
    buffer_start_ = offset_;
    buffer_.resize(std::min(kBufferBytes, left()));
    if (fetch_) fetch_(offset_, std::ssize(buffer_));
    file_.Read(offset_, std::ssize(buffer_), buffer_.data());
  }
  offset_ += count;
  return std::string_view(buffer_).substr(offset_ - count - buffer_start_, count);
}

void GgufCursor::Skip(int64_t bytes) {
  RequireLeft(bytes);
  offset_ += bytes;
}

void GgufCursor::RequireLeft(int64_t bytes) const {
  if (bytes <= left()) return;
  FailFile("{} is truncated: it has {} bytes, which ends inside its header; download or copy it again",
           file_.path().native(), file_.size());
}

}  // namespace ballast
