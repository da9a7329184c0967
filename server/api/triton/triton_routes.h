#pragma once

#include "core/engine/engine.h"
#include "server/http/http_exchange.h"
#include "server/stats/request_stats.h"

namespace ballast {

// Adds the Open Inference Protocol's routes, which answer as the methods of Triton's gRPC service do. The
// arguments must outlive the routes' use.
void AddTritonRoutes(HttpRoutes& routes, Engine& engine, const RequestStats& stats);

}  // namespace ballast
