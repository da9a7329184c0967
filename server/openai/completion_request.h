#pragma once

#include "core/engine/requests.h"
#include "server/http/json_body.h"

namespace ballast {

// Both throw kInvalidArgument. Members that are unknown are ignored; those that would change the answer and
// are not implemented are refused.

// What chat completions and completions share.
GenerateRequest ReadGeneration(const Field& body);
Chat ReadChat(const Field& body);

}  // namespace ballast
