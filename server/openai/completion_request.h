#pragma once

#include "core/engine/requests.h"
#include "server/http/json_body.h"
#include "server/parameters/refused_parameters.h"

namespace ballast {

// Both throw kInvalidArgument. Members that are unknown are ignored; those that would change the answer and
// are not implemented are refused.

// What chat completions and completions share.
GenerateRequest ReadGeneration(const Field& body, RequestKind kind);
Chat ReadChat(const Field& body);

}  // namespace ballast
