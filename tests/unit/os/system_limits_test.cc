#include "core/os/system_limits.h"

#include "core/base/units.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class SystemLimits : public testing::Test {
 protected:
  SystemLimits() { root.Write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 1 kB\n"); }

  void MountV2(std::string_view own, std::string_view mounted = "/") {
    root.Write("proc/self/cgroup", Format("0::{}\n", own));
    root.Write("proc/self/mountinfo",
               Format("30 25 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n", mounted));
  }

  int64_t Capacity() const { return ReadMemoryCapacity(root.path()).bytes; }

  Scratch root;
};

TEST_F(SystemLimits, WithNoCgroupItIsRam) {
  EXPECT_EQ(Capacity(), 16 * kGiB);
  EXPECT_EQ(ReadMemoryCapacity(root.path()).source, "RAM");
}

TEST_F(SystemLimits, V2TakesTheSmallestOfMaxAndHighOverAllAncestors) {
  MountV2("/pod/app");
  root.Write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(Capacity(), 16 * kGiB);
  root.Write("sys/fs/cgroup/pod/memory.max", "2147483648\n");
  root.Write("sys/fs/cgroup/other/memory.max", "4096\n");
  EXPECT_EQ(Capacity(), 2 * kGiB);
  root.Write("sys/fs/cgroup/pod/app/memory.high", "1073741824\n");
  EXPECT_EQ(Capacity(), kGiB);
  EXPECT_EQ(ReadMemoryCapacity(root.path()).source, "the cgroup limit");
}

TEST_F(SystemLimits, AContainerSeesItsOwnCgroupAtTheMount) {
  MountV2("/docker/abc", "/docker/abc");
  root.Write("sys/fs/cgroup/memory.max", "536870912\n");
  EXPECT_EQ(Capacity(), 512 * kMiB);
}

TEST_F(SystemLimits, V1TakesTheHierarchicalLimitAndKnowsUnlimited) {
  root.Write("proc/self/cgroup", "5:cpu,cpuacct:/elsewhere\n4:memory:/job\n");
  root.Write("proc/self/mountinfo", "31 25 0:27 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  root.Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(Capacity(), 16 * kGiB);
  root.Write("sys/fs/cgroup/memory/job/memory.stat",
             "cache 5\nhierarchical_memory_limit 3221225472\nactive_file 1\ntotal_active_file 30\n");
  root.Write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "100\n");
  EXPECT_EQ(ReadMemoryPools(root.path()).back().used, 70);
  EXPECT_EQ(Capacity(), 3 * kGiB);
}

TEST_F(SystemLimits, EachLimitedCgroupIsAPoolAndItsPageCacheIsNotUse) {
  MountV2("/pod/app");
  root.Write("proc/meminfo", "MemTotal: 100 kB\nMemFree: 1 kB\nMemAvailable: 60 kB\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "9000\n");
  root.Write("sys/fs/cgroup/pod/memory.current", "8000\n");
  root.Write("sys/fs/cgroup/pod/memory.stat",
             "file 5000\nshmem 2000\ninactive_file 1000\nactive_file 2000\n");
  root.Write("sys/fs/cgroup/pod/app/memory.high", "4000\n");
  root.Write("sys/fs/cgroup/pod/app/memory.current", "700\n");
  using testing::FieldsAre;
  EXPECT_THAT(
      ReadMemoryPools(root.path()),
      testing::ElementsAre(FieldsAre(100 * kKiB, 40 * kKiB), FieldsAre(9000, 5000), FieldsAre(4000, 700)));
}

TEST_F(SystemLimits, ThreadsAreThePhysicalCoresWithinTheAffinityAndTheQuota) {
  // Four cores have two threads each, and two have one.
  for (int cpu = 0; cpu < 10; ++cpu) {
    root.Write(Format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
               cpu < 8 ? Format("{},{}\n", cpu % 4, cpu % 4 + 4) : Format("{}\n", cpu));
  }
  const std::vector all = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  EXPECT_EQ(ReadCpuCount(root.path(), all), 6);
  EXPECT_EQ(ReadCpuCount(root.path(), {1, 5}), 1);
  EXPECT_EQ(ReadCpuCount(root.path(), {1, 6, 7}), 3);
  EXPECT_EQ(ReadCpuCount(root.path(), {20, 21}), 2);  // Nothing is known of these.

  MountV2("/app");
  root.Write("sys/fs/cgroup/app/cpu.max", "800000 100000\n");
  EXPECT_EQ(ReadCpuCount(root.path(), all), 6);
  root.Write("sys/fs/cgroup/cpu.max", "450000 100000\n");
  EXPECT_EQ(ReadCpuCount(root.path(), all), 4);
}

TEST_F(SystemLimits, ACpuQuotaLimitsTheThreadsButNeverToNone) {
  MountV2("/app");
  const int unlimited = ReadCpuCount(root.path());
  root.Write("sys/fs/cgroup/app/cpu.max", "max 100000\n");
  EXPECT_EQ(ReadCpuCount(root.path()), unlimited);
  for (const char* quota : {"150000 100000\n", "20000 100000\n"}) {
    root.Write("sys/fs/cgroup/app/cpu.max", quota);
    EXPECT_EQ(ReadCpuCount(root.path()), 1);
  }
}

}  // namespace
}  // namespace ballast
