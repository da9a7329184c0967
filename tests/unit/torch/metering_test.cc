#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/eye.h>

#include "core/base/units.h"
#include "core/torch/metered_allocator.h"
#include "core/torch/tensor_charges.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class Metering : public testing::Test {
 protected:
  int64_t Used() const { return memory.Snapshot().ledger.total().used(); }

  MemoryManager memory{4 * kMiB};
  TensorCharges charges{memory, Purpose::kWeights, Lifetime::kModel};
};

TEST_F(Metering, AStorageCountsOnceAndWholeHoweverManyViewIt) {
  const at::Tensor whole = at::empty({100, 10});
  const at::Tensor part = whole.slice(0, 3, 5).t();
  charges.Add(part);
  EXPECT_EQ(Used(), 4000);
  charges.Add(whole);
  charges.Add(whole);
  charges.Remove(part);
  charges.Remove(whole);
  EXPECT_EQ(Used(), 4000);
  charges.Remove(whole);
  EXPECT_EQ(Used(), 0);
}

TEST_F(Metering, SparseTensorsCountTheirPartsAndMetaTensorsNothing) {
  const at::Tensor dense = at::eye(100, 50);  // 50 values of 4 bytes, with indices of 8.
  const auto cost = [&](const at::Tensor& tensor) {
    charges.Add(tensor);
    const int64_t bytes = Used();
    charges.Remove(tensor);
    return bytes;
  };
  EXPECT_EQ(cost(dense.to_sparse().clone()), 50 * 4 + 2 * 50 * 8);
  EXPECT_EQ(cost(dense.to_sparse_csr().clone()), 50 * 4 + 50 * 8 + 101 * 8);
  EXPECT_EQ(cost(dense.to_sparse_csc().clone()), 50 * 4 + 50 * 8 + 51 * 8);
  EXPECT_EQ(cost(at::empty({1 << 20, 1 << 10}, at::kMeta)), 0);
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
