#pragma once

#include "core/engine/engine.h"
#include "server/api/health.h"
#include "server/grpc/method.h"
#include "server/stats/request_stats.h"

namespace ballast {

// Adds the methods of Triton's service, which only translate. The arguments must outlive the table's use.
void AddTritonService(MethodTable& methods, Engine& engine, const Health& health, const RequestStats& stats);

}  // namespace ballast
