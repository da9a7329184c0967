#pragma once

#include <array>
#include <string_view>

#include "core/engine/engine.h"
#include "server/api/health.h"
#include "server/grpc/method.h"

namespace ballast {

inline constexpr std::string_view kBallastService = "ballast.v1.Ballast";
inline constexpr std::string_view kTritonService = "inference.GRPCInferenceService";
inline constexpr std::string_view kHealthService = "grpc.health.v1.Health";
inline constexpr std::string_view kReflectionService = "grpc.reflection.v1.ServerReflection";
inline constexpr std::array kServices = {kBallastService, kTritonService, kHealthService, kReflectionService};

// Each adds one service's methods, which only translate. The arguments must outlive the table's use.
void AddBallastService(MethodTable& methods, Engine& engine);
void AddInferenceService(MethodTable& methods, Engine& engine);
void AddEstimateService(MethodTable& methods, Engine& engine);
void AddTuningService(MethodTable& methods, Engine& engine);
void AddTritonService(MethodTable& methods, Engine& engine, const Health& health, const RequestStats& stats);
void AddReflectionService(MethodTable& methods);

}  // namespace ballast
