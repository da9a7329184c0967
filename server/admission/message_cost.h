#pragma once

#include <google/protobuf/descriptor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ballast {

// A bound on the heap that parsing `wire` as `type` takes, found without allocating: two bytes of wire can
// cost a hundred. Throws kInvalidArgument if it is malformed.
int64_t ParsedBytes(std::string_view wire, const google::protobuf::Descriptor& type);

// How long gzip or deflate data is once it is unpacked. Nothing if that is more than `limit`. Throws
// kInvalidArgument if it is damaged.
std::optional<int64_t> InflatedSize(std::string_view compressed, int64_t limit);
// Unpacks data of that size, in one allocation.
std::string Inflate(std::string_view compressed, int64_t size);

}  // namespace ballast
