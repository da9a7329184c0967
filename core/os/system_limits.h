#pragma once

#include <cstdint>
#include <string>

#include "core/os/file.h"

namespace ballast {

struct MemoryCapacity {
  int64_t bytes = 0;
  std::string source;  // "the cgroup limit" or "RAM"
};

// The tightest limit of this process's cgroup and its ancestors, v1 or v2, or the host's RAM if that is
// less. /proc and /sys are looked for under `root`.
MemoryCapacity ReadMemoryCapacity(const Path& root = "/");

// The CPUs this process may use: its affinity, or its cgroup's quota (rounded down) if that is less.
int ReadCpuCount(const Path& root = "/");

}  // namespace ballast
