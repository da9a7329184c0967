#pragma once

#include <cstdint>
#include <string>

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
  std::string device;  // While it is loaded.
};

}  // namespace ballast
