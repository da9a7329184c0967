#include "core/memory/memory_manager.h"

#include <vector>

#include "core/memory/metered_resource.h"
#include "core/memory/runtime_charge.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

// Holds charges of 10 bytes.
struct Hoard final : Reclaimer {
  int64_t Reclaimable(DeviceId /*device*/) const override { return 10 * std::ssize(held); }
  bool Reclaim(int64_t /*bytes*/, DeviceId /*device*/) override {
    if (held.empty()) return false;
    held.pop_back();
    return true;
  }

  std::vector<Reservation> held;
};

TEST(MemoryManager, CountsAllocatedFreedAndPeakByDeviceAndPurpose) {
  MemoryManager memory({{"cpu", 100}, {"cuda:0", 50}});
  Reservation weights = memory.Charge(Purpose::kWeights, 30);
  const Reservation on_device = memory.Charge(Purpose::kWeights, 7, 1);
  memory.Charge(Purpose::kState, 20);
  weights.Shrink(10);
  const Reservation moved = std::move(weights);

  const Ledger ledger = memory.Snapshot().ledger;
  EXPECT_THAT(ledger.of(Purpose::kWeights), testing::FieldsAre(30, 10, 30, testing::_));
  EXPECT_THAT(ledger.of(Purpose::kState), testing::FieldsAre(20, 20, 20, testing::_));
  EXPECT_THAT(ledger.total(), testing::FieldsAre(50, 30, 50, testing::_));
  EXPECT_THAT(memory.Snapshot(1).ledger.total(), testing::FieldsAre(7, 0, 7, testing::_));
}

TEST(MemoryManager, ReclaimsOnlyWhatAChargeLacksAndInOrder) {
  MemoryManager memory(100);
  Hoard first;
  Hoard second;
  for (Hoard* hoard : {&first, &second}) {
    for (int i = 0; i < 4; ++i) hoard->held.push_back(memory.Charge(Purpose::kWeights, 10));
    memory.AddReclaimer(*hoard, MemoryManager::Holding::kEvictable);
  }
  EXPECT_FALSE(memory.TryCharge(Purpose::kState, 21));
  const Reservation state = memory.Charge(Purpose::kState, 65);
  EXPECT_EQ(first.held.size(), 0);
  EXPECT_EQ(second.held.size(), 3);
}

TEST(MemoryManager, ARefusalChangesNothingAndSaysWhatWouldDo) {
  MemoryManager memory(10 * kMiB);
  Reservation held = memory.Reserve(Purpose::kState, Lifetime::kRequest, 8 * kMiB);
  EXPECT_THAT([&] { held.Grow(5 * kMiB); },
              FailsWith(ErrorCode::kNoRoom, "raise --memory by at least 3 MiB"));
  EXPECT_EQ(held.bytes(), 8 * kMiB);
  EXPECT_EQ(memory.Snapshot().committed_total(), 8 * kMiB);
  held = {};
  EXPECT_EQ(memory.Snapshot().committed_total(), 0);
}

TEST(MemoryManager, ACommitmentTakesNoMemoryButKeepsOthersFromPromisingIt) {
  MemoryManager memory(100);
  const Commitment promised = memory.Commit(Lifetime::kRequest, 70);
  EXPECT_EQ(memory.Snapshot().free(), 100);
  EXPECT_THAT([&] { memory.Commit(Lifetime::kRequest, 31); }, FailsWith(ErrorCode::kNoRoom, "31 bytes"));
}

TEST(MeteredResource, AContainerCannotGrowPastTheBudget) {
  MemoryManager memory(kMiB);
  MeteredResource heap(memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 0));
  std::pmr::vector<char> bytes(600 * kKiB, &heap);
  EXPECT_GE(memory.Snapshot().ledger.total().used(), 600 * kKiB);
  EXPECT_THAT([&] { bytes.resize(700 * kKiB); }, FailsWith(ErrorCode::kNoRoom, "budget"));
}

TEST(RuntimeCharge, FollowsThePartOfTheResidentSizeThatHasNoOwner) {
  MemoryManager memory(kGiB);
  const Reservation weights = memory.Charge(Purpose::kWeights, 50 * kMiB);
  int64_t resident = 150 * kMiB;
  constexpr int64_t kHeadroom = 16 * kMiB;
  RuntimeCharge runtime(
      memory, {.headroom = kHeadroom, .held_bytes = [&] { return resident; }, .trim = [] { return 0; }});
  EXPECT_EQ(runtime.bytes(), 100 * kMiB + kHeadroom);
  resident += 30 * kMiB;
  runtime.Reconcile();
  EXPECT_EQ(runtime.bytes(), 130 * kMiB + kHeadroom);
  resident -= 30 * kMiB;
  runtime.Reconcile();
  EXPECT_LE(runtime.bytes(), 104 * kMiB + kHeadroom);
}

TEST(RuntimeCharge, ItsHeadroomFollowsTheBudget) {
  MemoryManager memory(kGiB);
  int64_t resident = 30 * kMiB;
  RuntimeCharge runtime(
      memory, {.headroom = 16 * kMiB, .held_bytes = [&] { return resident; }, .trim = [] { return 0; }});
  runtime.SetHeadroom(8 * kMiB);
  runtime.Reconcile();
  EXPECT_EQ(runtime.bytes(), 38 * kMiB);
  resident += 3 * kMiB;  // A large headroom would let this much pass.
  runtime.Reconcile();
  EXPECT_EQ(runtime.bytes(), 41 * kMiB);
  runtime.SetHeadroom(16 * kMiB);
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kStanding), 49 * kMiB);
}

}  // namespace
}  // namespace ballast
