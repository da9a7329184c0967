#pragma once

#include <string_view>

#include "core/engine/engine.h"
#include "server/grpc/method.h"

namespace ballast {

inline constexpr std::string_view kBallastService = "ballast.v1.Ballast";

// Each adds some of that service's methods, which only translate. The engine must outlive the table's use.
void AddBallastService(MethodTable& methods, Engine& engine);
void AddInferenceService(MethodTable& methods, Engine& engine);
void AddSpanService(MethodTable& methods, Engine& engine);
void AddEstimateService(MethodTable& methods, Engine& engine);
void AddTuningService(MethodTable& methods, Engine& engine);

}  // namespace ballast
