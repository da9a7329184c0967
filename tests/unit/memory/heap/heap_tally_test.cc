#include "core/memory/heap/heap_tally.h"

#include <algorithm>
#include <list>
#include <string>
#include <vector>

#include "core/base/units.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

void IgnoreStack(int64_t /*stack_bytes*/) {}

TEST(HeapTally, CoversThePeakBeforehandAndCountsWhatStays) {
  HeapTally tally;
  int64_t covered = 0;
  const HeapTally::Guards guards{[&](int64_t bytes) { return covered = bytes; }, IgnoreStack};
  std::vector<char> kept;
  tally.Run(guards, [&] {
    kept.resize(3 * kMiB);
    kept = std::vector<char>(kMiB);
  });
  EXPECT_NEAR(covered, 4 * kMiB, 256 * kKiB);
  EXPECT_NEAR(tally.bytes(), kMiB, 128 * kKiB);
  tally.Run(guards, [&] { kept = std::vector<char>(); });
  EXPECT_EQ(tally.bytes(), 0);
}

TEST(HeapTally, ThrowsTheRefusalEvenIfTheLibrarySwallowsIt) {
  HeapTally tally;
  std::list<int> values;
  const auto stop = [](int64_t /*stack_bytes*/) { FailArgument("enough"); };
  const auto run = [&] {
    tally.Run({[](int64_t /*bytes*/) { return kGiB; }, stop}, [&] {
      try {
        while (values.size() < 100'000) values.push_back(0);
      } catch (const std::bad_alloc&) {
        return;
      }
    });
  };
  EXPECT_THAT(run, FailsWith(ErrorCode::kInvalidArgument, "enough"));
  EXPECT_LT(values.size(), 1000);
}

}  // namespace
}  // namespace ballast
