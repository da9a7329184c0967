#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "core/memory/reservation.h"
#include "core/os/file.h"
#include "core/os/process.h"

namespace ballast {

// docs/configuration.md describes the settings. Those that are optional follow the budget if they are unset.
struct HousekeepingOptions {
  int64_t disk = 0;
  std::optional<int64_t> activation_cache;
  std::optional<int64_t> state_cache;
  std::optional<int64_t> gc_threshold;
  double pressure_threshold = 0;
  Path system_root;  // Where /proc and /sys are.
  std::function<int64_t()> resident_bytes = ResidentBytes;
  // The first requests map a few MiB more of the process's code. That is charged from the start, or a request
  // that has fitted once could be refused the next time.
  int64_t least_runtime_bytes = 0;
  // Has libraries with allocators of their own give their free memory to the heap, which is trimmed next.
  std::function<void()> trim_libraries = [] {};
  // Whether that device has no step under way.
  std::function<bool(DeviceId)> idle = [](DeviceId /*device*/) { return true; };
};

// The standing commitment that a server holds for requests that the engine does not have yet.
struct AdmissionRoom {
  // Its size at a budget. Called on any thread.
  std::function<int64_t(int64_t budget)> bytes_at = [](int64_t /*budget*/) { return 0; };
  // Gives it that size. Called on the scheduler's thread.
  std::function<void(int64_t budget)> follow = [](int64_t /*budget*/) {};
};

}  // namespace ballast
