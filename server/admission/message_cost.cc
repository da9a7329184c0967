#include "server/admission/message_cost.h"

#define ZLIB_CONST
#include <google/protobuf/io/coded_stream.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "core/base/error.h"

namespace ballast {
namespace {

using google::protobuf::FieldDescriptor;
using MessageType = google::protobuf::Descriptor;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

// A list doubles as it grows, so its old and new forms hold each element twice.
constexpr int64_t kScalarBytes = 16;
constexpr int64_t kObjectBytes = 64;  // A string's or a message's header, its pointer, and malloc's overhead.
constexpr int64_t kFieldBytes = 24;
constexpr int kDeepest = 16;

[[noreturn]] void FailMalformed(const MessageType& type) {
  FailArgument("the request is not a valid {}", std::string_view(type.full_name()));
}

int64_t Cost(std::string_view wire, const MessageType& type, int depth);

int64_t DelimitedCost(std::string_view bytes, const FieldDescriptor* field,
                      int depth) {  // NOLINT(misc-no-recursion)
  if (field == nullptr || field->cpp_type() == FieldDescriptor::CPPTYPE_STRING)
    return kObjectBytes + std::ssize(bytes);
  if (const MessageType* type = field->message_type()) {
    return kObjectBytes + kFieldBytes * type->field_count() + Cost(bytes, *type, depth + 1);
  }
  if (field->type() == FieldDescriptor::TYPE_FLOAT || field->type() == FieldDescriptor::TYPE_DOUBLE)
    return kObjectBytes + 2 * std::ssize(bytes);
  const int64_t numbers = std::ranges::count_if(bytes, [](char byte) { return (byte & 0x80) == 0; });
  return kObjectBytes +
         numbers * (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32 ? kScalarBytes / 2 : kScalarBytes);
}

int64_t Cost(std::string_view wire, const MessageType& type, int depth) {  // NOLINT(misc-no-recursion)
  if (depth > kDeepest) FailMalformed(type);
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(wire.data()),
                                            static_cast<int>(wire.size()));
  int64_t cost = 0;
  while (in.CurrentPosition() < std::ssize(wire)) {
    const uint32_t tag = in.ReadTag();
    const FieldDescriptor* field = type.FindFieldByNumber(static_cast<int>(tag >> 3));
    const uint32_t wire_type = tag & 7;
    uint64_t number = 0;
    int size = 0;
    if (tag != 0 && wire_type == kDelimited && in.ReadVarintSizeAsInt(&size) && in.Skip(size)) {
      cost += DelimitedCost(wire.substr(in.CurrentPosition() - size, size), field, depth);
    } else if (tag != 0 && ((wire_type == kVarint && in.ReadVarint64(&number)) ||
                            (wire_type == kFixed64 && in.Skip(8)) || (wire_type == kFixed32 && in.Skip(4)))) {
      cost += 2 * kScalarBytes;  // It may be kept as an unknown field.
    } else {
      FailMalformed(type);
    }
  }
  return cost;
}

// Appends to `out`, if it is not null, and returns the size, or a little more than `limit`.
int64_t RunInflate(std::string_view compressed, int64_t limit, std::string* out) {
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(compressed.data()),
                  .avail_in = static_cast<uInt>(compressed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ending(&stream, inflateEnd);
  std::array<char, 16384> chunk;
  for (int code = Z_OK; code != Z_STREAM_END && std::cmp_less_equal(stream.total_out, limit);) {
    stream.next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream.avail_out = chunk.size();
    code = inflate(&stream, Z_NO_FLUSH);
    if (code != Z_OK && code != Z_STREAM_END) FailArgument("the request is not valid gzip or deflate data");
    if (out != nullptr) out->append(chunk.data(), chunk.size() - stream.avail_out);
  }
  return static_cast<int64_t>(stream.total_out);
}

}  // namespace

int64_t ParsedBytes(std::string_view wire, const MessageType& type) { return Cost(wire, type, 0); }

std::optional<int64_t> InflatedSize(std::string_view compressed, int64_t limit) {
  const int64_t size = RunInflate(compressed, limit, nullptr);
  return size > limit ? std::nullopt : std::optional(size);
}

std::string Inflate(std::string_view compressed, int64_t size) {
  std::string out;
  out.reserve(size);
  RunInflate(compressed, size, &out);
  return out;
}

}  // namespace ballast
