#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/nn/task.h"
#include "core/weights/weight_layout.h"

namespace ballast {

struct ModelListing {
  enum class State : uint8_t {
    kAvailable,  // It is opened on first use.
    kLoaded,
    kUnloaded,
    kFailed,  // The last try to open it failed; the next use tries again.
  };

  std::string name;
  std::string version;
  std::string path;
  State state = State::kAvailable;
  std::string problem;
  int64_t resident_bytes = 0;
  std::string device;                  // While it is loaded.
  std::vector<LayerResidency> layers;  // Then too, if they are asked for. A generator's head is the last.
  std::optional<Task> task;            // While it is loaded, unless it is a program.
  std::optional<double> converted;     // The share that is done, while its weights are being converted.
  std::string dtype;                   // Of most of its weights, while it is loaded.
  std::string alias_of;  // Set for an alias, which is never kLoaded: its model's listing has what that holds.
};

}  // namespace ballast
