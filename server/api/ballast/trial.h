#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/engine/engine.h"

namespace ballast {

struct TrialResult {
  int64_t peak_resident_bytes = 0;
  Clock::duration time{};
};

// Runs a made-up workload on a model, and measures the process's resident size meanwhile. The workload has
// both its sizes, unless the model is a program. Otherwise it is like the engine's own requests.
void RunTrial(Engine& engine, const std::string& model, ModelKind kind, int64_t vocabulary,
              const Workload& workload, const Engine::CallerPtr& caller,
              std::function<void(TrialResult)> send);

}  // namespace ballast
