#pragma once

#include "core/tasks/requests.h"
#include "server/api/refused_parameters.h"
#include "server/http/json_body.h"

namespace ballast {

// Both throw kInvalidArgument. Members that are unknown are ignored; those that would change the answer and
// are not implemented are refused.

// What chat completions and completions share.
GenerateRequest ReadGeneration(const Field& body, RequestKind kind);
Chat ReadChat(const Field& body);

}  // namespace ballast
