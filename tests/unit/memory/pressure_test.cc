#include "core/memory/pressure.h"

#include "core/base/units.h"
#include "core/memory/collector.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class Pressing : public testing::Test {
 protected:
  // A daemon with a budget of 400 MiB, all in use and 100 of it anonymous, in a cgroup of 1000.
  int64_t LimitWithOthers(int64_t others_mib) {
    const std::array<MemoryPool, 2> pools = {{{16 * kGiB, kGiB}, {1000 * kMiB, (100 + others_mib) * kMiB}}};
    pressure.Update(pools, 100 * kMiB, 400 * kMiB, std::min(400 * kMiB, pressure.limit()));
    return pressure.limit() / kMiB;
  }

  Pressure pressure{0.8};
};

TEST_F(Pressing, OthersMayFillUpToTheThresholdBeforeTheLimitFalls) {
  EXPECT_EQ(LimitWithOthers(400), 400);
  EXPECT_FALSE(pressure.active());
  EXPECT_EQ(LimitWithOthers(550), 250);
  EXPECT_TRUE(pressure.active());
  EXPECT_DOUBLE_EQ(pressure.ratio(), 0.65);
  EXPECT_EQ(LimitWithOthers(890), 0);
  EXPECT_EQ(LimitWithOthers(0), 400);
  EXPECT_FALSE(pressure.active());
}

TEST_F(Pressing, TheLimitDoesNotFlutter) {
  for (const int64_t others : {550, 540, 553, 530, 550}) EXPECT_EQ(LimitWithOthers(others), 250);
  EXPECT_EQ(LimitWithOthers(500), 300);
}

TEST_F(Pressing, ItsOwnUseIsNoPressureEvenPastTheThreshold) {
  const MemoryPool full{1000 * kMiB, 950 * kMiB};
  pressure.Update({&full, 1}, 950 * kMiB, 950 * kMiB, 950 * kMiB);
  EXPECT_EQ(pressure.limit(), 950 * kMiB);
  EXPECT_FALSE(pressure.active());
}

TEST(Collector, FiresWhenTheFreedBytesReachTheThresholdAndNeverAtZero) {
  MemoryManager memory(3000);
  Collector collector(memory, kHost, [] { return 7; });
  const auto runs_after_freeing = [&](Purpose purpose, int64_t bytes) -> int64_t {
    memory.Charge(purpose, bytes);
    collector.CollectIfDue();
    return collector.counts()[0].runs;
  };
  EXPECT_EQ(runs_after_freeing(Purpose::kActivations, 999), 0);
  EXPECT_EQ(runs_after_freeing(Purpose::kWeights, 2000), 0);
  EXPECT_EQ(runs_after_freeing(Purpose::kState, 1), 1);
  EXPECT_EQ(runs_after_freeing(Purpose::kState, 999), 1);
  collector.SetThreshold(0);
  EXPECT_EQ(runs_after_freeing(Purpose::kState, 3000), 1);
  collector.SetThreshold(10);
  EXPECT_EQ(runs_after_freeing(Purpose::kState, 10), 2);
  EXPECT_EQ(collector.counts()[0].released_bytes, 14);
}

}  // namespace
}  // namespace ballast
