#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/os/file.h"

namespace ballast {

struct MemoryCapacity {
  int64_t bytes = 0;
  std::string source;  // "the cgroup limit" or "RAM"
};

// The tightest limit of this process's cgroup and its ancestors, v1 or v2, or the host's RAM if that is
// less. /proc and /sys are looked for under `root`.
MemoryCapacity ReadMemoryCapacity(const Path& root = "/");

// The host's memory, or a cgroup's that has a limit.
struct MemoryPool {
  int64_t capacity = 0;
  int64_t used = 0;  // Without the page cache, which the kernel takes back freely.
};

// The host, and then each limited cgroup that this process is in, at any depth.
std::vector<MemoryPool> ReadMemoryPools(const Path& root = "/");

// Whether files in that folder, which need not exist yet, are held in memory, as on tmpfs.
bool IsInMemory(const Path& folder);

// Those that NVIDIA's driver lists.
std::vector<std::string> ReadGpuNames(const Path& root = "/");

// The numbers of the logical CPUs in this process's affinity mask.
std::vector<int> AllowedCpus();

// How many threads can compute at full speed: one for each physical core that `cpus` are on, or the cgroup's
// quota (rounded down) if that is less. Two threads of one core share its vector units and its caches.
int ReadCpuCount(const Path& root = "/", const std::vector<int>& cpus = AllowedCpus());

}  // namespace ballast
