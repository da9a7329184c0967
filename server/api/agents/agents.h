#pragma once

#include "core/engine/engine.h"
#include "server/http/http_exchange.h"

namespace ballast {

// OpenAI's Responses and Anthropic's Messages. Each only translates to one chat. The engine must outlive the
// routes' use.
void AddAgentRoutes(HttpRoutes& routes, Engine& engine);

}  // namespace ballast
