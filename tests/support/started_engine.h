#pragma once

#include <memory>

#include "core/engine/engine.h"

namespace ballast {

// An engine on the CPU, with 256 MiB. It has one compute thread, since ThreadSanitizer cannot see OpenMP's
// barriers. Its resident size is made up, since the real one has the other tests' memory in it.
inline std::unique_ptr<Engine> StartEngine(const Path& models, const Path& state) {
  auto engine = std::make_unique<Engine>(EngineOptions{.model_folders = {models},
                                                       .state_folder = state,
                                                       .device = DeviceChoice::Parse("cpu"),
                                                       .threads = 1,
                                                       .resident_bytes = [] { return 16 * kMiB; }});
  engine->Calibrate({}, 256 * kMiB);
  engine->Start({.bytes = 256 * kMiB});
  return engine;
}

}  // namespace ballast
