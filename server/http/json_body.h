#pragma once

#include <string_view>

#include "core/formats/json_field.h"

namespace ballast {

// Throws kInvalidArgument unless it is an object. Call MeasureJson() first.
Json ParseJsonBody(std::string_view text);

}  // namespace ballast
