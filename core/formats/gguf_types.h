#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/formats/encoding.h"

// What GGUF's numbers for types stand for.
namespace ballast {

// As in "Q4_K", or "type 99" for one that has no name here.
std::string GgufTensorTypeName(int64_t type);
// Null if it is not supported.
const Encoding* GgufTensorEncoding(int64_t type);
// The names of those that are, for a message.
std::string SupportedGgufTensorTypes();

// Of general.file_type, as in "Q4_K_M". Empty if it has no name here.
std::string_view GgufFileTypeName(int64_t type);

}  // namespace ballast
