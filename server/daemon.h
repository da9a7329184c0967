#pragma once

#include <functional>

#include "core/engine/engine_options.h"

namespace ballast {

// All of ballastd: it reads its settings, and serves until SIGTERM or SIGINT. Returns the exit status.
// `adjust` sets what no flag does.
int DaemonMain(int argc, char** argv, const std::function<void(EngineOptions&)>& adjust = nullptr);

}  // namespace ballast
