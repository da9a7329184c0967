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

// Undoes gzip or deflate. Nothing if the result is longer than `limit`. Throws kInvalidArgument if it is
// damaged.
std::optional<std::string> Inflate(std::string_view compressed, int64_t limit);

}  // namespace ballast
