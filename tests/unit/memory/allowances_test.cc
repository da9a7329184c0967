#include "core/memory/allowances.h"

#include <gtest/gtest.h>

#include <limits>

namespace ballast {
namespace {

TEST(Allowances, ALargerBudgetAlwaysLeavesMoreForModels) {
  const auto left = [](int64_t budget) {
    const Allowances allowances(budget);
    return budget - allowances.headroom - allowances.working - allowances.admission();
  };
  for (int64_t budget = 32 * kMiB; budget < 8 * kGiB; budget += kMiB)
    ASSERT_GT(left(budget + kMiB), left(budget)) << budget;
}

TEST(Allowances, AreWholeWhereverLibTorchFits) {
  for (const int64_t budget : {192 * kMiB, 216 * kMiB, kGiB, std::numeric_limits<int64_t>::max()}) {
    const Allowances allowances(budget);
    EXPECT_EQ(allowances.headroom, 16 * kMiB);
    EXPECT_EQ(allowances.working, 16 * kMiB);
    EXPECT_EQ(allowances.streaming(), 28 * kMiB);
  }
}

TEST(Allowances, HoldTheLargestRequestThatTheOperatorAllows) {
  EXPECT_EQ(Allowances(80 * kMiB).max_request_bytes, 2560 * kKiB);
  const Allowances allowances(80 * kMiB, {.max_request_bytes = 10 * kMiB});
  EXPECT_EQ(allowances.max_request_bytes, 10 * kMiB);
  EXPECT_GT(allowances.bodies, Allowances::BytesForBody(10 * kMiB));
}

}  // namespace
}  // namespace ballast
