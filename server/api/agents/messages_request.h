#pragma once

#include "core/tasks/requests.h"
#include "server/http/json_body.h"

namespace ballast {

// A request of Anthropic's Messages. Throws kInvalidArgument.
GenerateRequest ReadMessagesRequest(const Field& body);

}  // namespace ballast
