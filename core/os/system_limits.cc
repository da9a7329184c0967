#include "core/os/system_limits.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <vector>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/os/process.h"

namespace ballast {
namespace {

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) parts.emplace_back(part.begin(), part.end());
  return parts;
}

bool Lists(std::string_view list, std::string_view controller) {
  return std::ranges::count(Split(list, ','), controller) > 0;
}

// This process's path in the v1 hierarchy of `controller`, or in the v2 one if that is empty.
std::optional<std::string> OwnCgroup(const Path& root, std::string_view controller) {
  for (const std::string& line : Split(ReadSystemFile(root / "proc/self/cgroup").value_or(""), '\n')) {
    const std::vector<std::string> fields = Split(line, ':');
    if (fields.size() < 3 || !(controller.empty() ? fields[1].empty() : Lists(fields[1], controller)))
      continue;
    return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return std::nullopt;
}

// The folders of this process's cgroup and of each ancestor that is visible, for v1 and v2 together.
std::vector<Path> CgroupFolders(const Path& root, std::string_view controller) {
  std::vector<Path> folders;
  for (const std::string& line : Split(ReadSystemFile(root / "proc/self/mountinfo").value_or(""), '\n')) {
    const std::vector<std::string> fields = Split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 5 || fields.end() - dash < 4) continue;
    const bool v2 = dash[1] == "cgroup2";
    if (!v2 && (dash[1] != "cgroup" || !Lists(dash[3], controller))) continue;
    const std::optional<std::string> own = OwnCgroup(root, v2 ? "" : controller);
    if (!own) continue;
    Path folder = root / Path(fields[4]).relative_path();
    folders.push_back(folder);
    // In a container the mount starts part of the way down the path.
    for (const Path& part : Path(*own).lexically_relative(fields[3])) {
      if (part == "." || part == "..") break;
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

// Nothing for "max", for -1 and for a missing file.
std::optional<int64_t> ReadLimit(const Path& file) {
  const std::optional<int64_t> limit = FindField(ReadSystemFile(file).value_or(""), "");
  return limit && *limit > 0 ? limit : std::nullopt;
}

// Nothing unless it has a limit under `ram`.
std::optional<MemoryPool> ReadCgroupPool(const Path& folder, int64_t ram) {
  const std::string stat = ReadSystemFile(folder / "memory.stat").value_or("");
  MemoryPool pool{.capacity = ram};
  for (const std::optional<int64_t> limit :
       {ReadLimit(folder / "memory.max"), ReadLimit(folder / "memory.high"),
        ReadLimit(folder / "memory.limit_in_bytes"), FindField(stat, "hierarchical_memory_limit ")}) {
    if (limit > 0) pool.capacity = std::min(pool.capacity, *limit);
  }
  if (pool.capacity == ram) return std::nullopt;
  const std::optional<int64_t> v2 = ReadLimit(folder / "memory.current");
  pool.used = v2 ? *v2 : ReadLimit(folder / "memory.usage_in_bytes").value_or(0);
  // Shared memory and tmpfs are not on these lists, and cannot be taken back.
  for (const std::string_view cache : {"active_file ", "inactive_file ", "slab_reclaimable "}) {
    pool.used -= FindField(stat, Format("{}{}", v2 ? "" : "total_", cache)).value_or(0);
  }
  pool.used = std::max<int64_t>(pool.used, 0);
  return pool;
}

}  // namespace

std::vector<MemoryPool> ReadMemoryPools(const Path& root) {
  const std::string host = ReadSystemFile(root / "proc/meminfo").value_or("");
  const int64_t ram = FindField(host, "MemTotal:").value_or(0) * kKiB;
  if (ram <= 0)
    FailFile("cannot read MemTotal from {}; Ballast needs /proc to be mounted",
             (root / "proc/meminfo").native());
  std::vector<MemoryPool> pools = {{ram, ram - FindField(host, "MemAvailable:").value_or(ram / kKiB) * kKiB}};
  for (const Path& folder : CgroupFolders(root, "memory")) {
    if (const std::optional<MemoryPool> pool = ReadCgroupPool(folder, ram)) pools.push_back(*pool);
  }
  return pools;
}

MemoryCapacity ReadMemoryCapacity(const Path& root) {
  const std::vector<MemoryPool> pools = ReadMemoryPools(root);
  return {std::ranges::min(pools, {}, &MemoryPool::capacity).capacity,
          pools.size() > 1 ? "the cgroup limit" : "RAM"};
}

bool IsInMemory(const Path& folder) {
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0)
    return folder.has_relative_path() && IsInMemory(folder.parent_path());
  return system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC;
}

std::vector<std::string> ReadGpuNames(const Path& root) {
  std::vector<std::string> names;
  std::error_code no_driver;
  for (const auto& gpu : std::filesystem::directory_iterator(root / "proc/driver/nvidia/gpus", no_driver)) {
    for (const std::string& line : Split(ReadSystemFile(gpu.path() / "information").value_or(""), '\n')) {
      if (line.starts_with("Model:")) names.emplace_back(Trimmed(std::string_view(line).substr(6)));
    }
  }
  return names;
}

std::vector<int> AllowedCpus() {
  std::array<cpu_set_t, 8> mask{};  // Linux has up to 8,192 CPUs, and one set holds 1,024.
  const bool known = sched_getaffinity(0, sizeof(mask), mask.data()) == 0;
  const int64_t end = known ? 8 * int64_t{sizeof(mask)} : sysconf(_SC_NPROCESSORS_ONLN);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < end; ++cpu) {
    if (!known || CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

int ReadCpuCount(const Path& root, const std::vector<int>& cpus) {
  // The threads of one core list the same siblings. A CPU that lists none counts as a core of its own.
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings =
        ReadSystemFile(root / Format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu))
            .value_or("");
    cores.insert(Trimmed(siblings).empty() ? std::to_string(cpu) : siblings);
  }
  int64_t count = std::ssize(cores);
  for (const Path& folder : CgroupFolders(root, "cpu")) {
    std::optional<int64_t> quota = ReadLimit(folder / "cpu.cfs_quota_us");
    std::optional<int64_t> period = ReadLimit(folder / "cpu.cfs_period_us");
    const std::vector<std::string> v2 = Split(ReadSystemFile(folder / "cpu.max").value_or(""), ' ');
    if (v2.size() == 2) {
      quota = ParseInteger(v2[0]);
      period = ParseInteger(v2[1]);
    }
    if (quota && period && *period > 0) count = std::min(count, *quota / *period);
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

}  // namespace ballast
