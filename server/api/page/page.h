#pragma once

#include "core/engine/engine.h"
#include "server/api/ballast/memory_service.h"
#include "server/http/http_exchange.h"

namespace ballast {

// The daemon's own page: its files, and the routes under /page that it calls. Add those after any others that
// set `routes.match`. The engine and the service must outlive the routes' use.
void AddPageFiles(HttpRoutes& routes);
void AddPageRoutes(HttpRoutes& routes, Engine& engine, const MemoryService& memory);

}  // namespace ballast
