#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <unistd.h>

#include <functional>

#include "core/base/units.h"
#include "core/torch/metered_allocator.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class Metering : public testing::Test {
 protected:
  int64_t Used() const { return memory.Snapshot().ledger.total().used(); }

  // Once the scope has ended, what stays charged is what the result holds.
  at::Tensor Metered(const std::function<at::Tensor()>& make) {
    const MeteredScope scope(memory.Charge(Purpose::kActivations, 0));
    return make();
  }

  // Each storage has a header, and is rounded up to pages.
  static auto Covers(int64_t bytes, int64_t storages) {
    return testing::AllOf(testing::Ge(bytes), testing::Le(bytes + storages * (getpagesize() + 256)));
  }

  MemoryManager memory{4 * kMiB};
};

TEST_F(Metering, AStorageCountsOnceAndWholeHoweverManyViewIt) {
  at::Tensor whole = Metered([] { return at::empty({1000, 100}); });
  const int64_t charged = Used();
  EXPECT_THAT(charged, Covers(400'000, 1));
  at::Tensor part = Metered([&] { return whole.slice(0, 3, 5).t(); });
  EXPECT_EQ(Used(), charged);
  whole.reset();
  EXPECT_EQ(Used(), charged);
  part.reset();
  EXPECT_EQ(Used(), 0);
}

TEST_F(Metering, SparseTensorsCountTheirPartsAndMetaTensorsNothing) {
  constexpr int64_t kRows = 3000;
  constexpr int64_t kColumns = 400;
  constexpr int64_t kValues = 100 * kColumns;  // Of 4 bytes, with indices of 8. Dense, it is past the budget.
  at::Tensor dense = at::empty({kRows, kColumns}).zero_();
  dense.slice(0, 0, 100).fill_(1);
  const auto cost_of_copy = [&](const at::Tensor& tensor) {
    const at::Tensor copy = Metered([&] { return tensor.clone(); });
    return Used();
  };
  EXPECT_THAT(cost_of_copy(dense.to_sparse()), Covers(kValues * (4 + 2 * 8), 2));
  EXPECT_THAT(cost_of_copy(dense.to_sparse_csr()), Covers(kValues * (4 + 8) + (kRows + 1) * 8, 3));
  EXPECT_THAT(cost_of_copy(dense.to_sparse_csc()), Covers(kValues * (4 + 8) + (kColumns + 1) * 8, 3));
  EXPECT_EQ(cost_of_copy(at::empty({1 << 20, 1 << 10}, at::kMeta)), 0);
  EXPECT_EQ(Used(), 0);
}

TEST_F(Metering, LibTorchDrawsOnTheReservationAndCannotPassTheBudget) {
  const MeteredScope scope(memory.Charge(Purpose::kActivations, 2 * kMiB));
  const at::Tensor first = at::empty({kMiB}, at::kByte);
  EXPECT_EQ(Used(), 2 * kMiB);
  const at::Tensor second = at::empty({2 * kMiB}, at::kByte);
  EXPECT_GT(Used(), 3 * kMiB);
  EXPECT_THAT([] { at::empty({kMiB}, at::kByte); }, FailsWith(ErrorCode::kNoRoom, "budget"));
}

TEST_F(Metering, ATensorThatOutlivesItsStepStaysCharged) {
  at::Tensor kept;
  {
    const MeteredScope scope(memory.Charge(Purpose::kActivations, 3 * kMiB));
    kept = at::empty({kMiB}, at::kByte);
  }
  EXPECT_THAT(Used(), testing::AllOf(testing::Ge(kMiB), testing::Lt(2 * kMiB)));
  kept.reset();
  EXPECT_EQ(Used(), 0);
}

}  // namespace
}  // namespace ballast
