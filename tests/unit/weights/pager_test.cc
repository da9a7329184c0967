#include <array>
#include <future>
#include <thread>

#include "core/weights/paged_weights.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

class Paging : public testing::Test {
 protected:
  static constexpr int64_t kPages = 40;

  Paging() { folder.Write("weights", NumberedPages(kPages)); }

  Extent Pages(int64_t first, int64_t count, bool stays = false) const {
    return {std::make_shared<File>(folder.path() / "weights"), first * kPageBytes, count * kPageBytes, stays};
  }

  // Reads an extent of all the pages, and returns the bytes that had to be loaded.
  int64_t Pass(PagedWeights& weights) {
    const int64_t before = Weights().allocated;
    const PagedWeights::Pass pass(weights, true);
    for (int64_t page = 0; page < kPages; page += 2) {
      const auto pin = weights.PinSlice(0, page * kPageBytes, 2 * kPageBytes);
      EXPECT_EQ(pin->data()[kPageBytes], static_cast<std::byte>(page + 1));
    }
    return Weights().allocated - before;
  }

  Account Weights() const { return memory.Snapshot().ledger.of(Purpose::kWeights); }

  Scratch folder;
  MemoryManager memory{200 * kMiB};
  Pager pager{memory, PageCache::kKeep};
};

TEST_F(Paging, OnlyWhatIsInMemoryIsLentAndACoveredChargeWaitsForIt) {
  PagedWeights weights(pager, "m", {Pages(0, kPages)}, 0, 0);
  constexpr std::array<size_t, 1> kAll = {0};
  EXPECT_EQ(weights.Borrow(kAll), nullptr);
  Pass(weights);
  auto loan = weights.Borrow(kAll);
  ASSERT_NE(loan, nullptr);
  EXPECT_EQ(pager.Reclaimable(kHost), kPages * kPageBytes);

  auto charged = std::async(
      std::launch::async, [&] { return memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 180 * kMiB); });
  while (weights.Borrow(kAll) != nullptr) std::this_thread::yield();  // Nothing is lent once another waits.
  EXPECT_EQ(Weights().used(), kPages * kPageBytes);
  loan = nullptr;
  EXPECT_EQ(charged.get().bytes(), 180 * kMiB);
  EXPECT_LE(Weights().used(), 20 * kMiB);
}

TEST_F(Paging, AModelThatFitsIsReadOnceAndLeavesNothingBehind) {
  {
    PagedWeights weights(pager, "m", {Pages(0, kPages)}, 0, 0);
    EXPECT_EQ(Weights().used(), 0);
    EXPECT_EQ(Pass(weights), kPages * kPageBytes);
    EXPECT_EQ(Pass(weights), 0);
  }
  EXPECT_EQ(Weights().used(), 0);
  EXPECT_THAT(pager.Report(), testing::ElementsAre(testing::FieldsAre("m", kHost, 0, kPages * kPageBytes,
                                                                      kPages * kPageBytes, 0, 0, 0, 0, 0)));
}

TEST_F(Paging, AModelThatDoesNotFitKeepsAShareWhereLruWouldKeepNone) {
  memory.SetBudget(60 * kMiB);
  PagedWeights weights(pager, "m", {Pages(0, kPages)}, 0, 0);
  Pass(weights);
  for (int i = 0; i < 3; ++i) EXPECT_LE(Pass(weights), 48 * kMiB);
  EXPECT_LE(Weights().peak, 60 * kMiB);
}

TEST_F(Paging, TheWindowAloneIsEnough) {
  memory.SetBudget(Allowances::kWindowBytes);
  PagedWeights weights(pager, "m", {Pages(0, kPages)}, 0, 0);
  EXPECT_GE(Pass(weights), kPages * kPageBytes);
  EXPECT_LE(Weights().peak, Allowances::kWindowBytes);
}

TEST_F(Paging, TiedWeightsAndTwoNamesForOneFileCountOnce) {
  PagedWeights one(pager, "one", {Pages(0, kPages), Pages(3, 5)}, 0, 0);
  PagedWeights other(pager, "other", {Pages(0, kPages)}, 0, 0);
  Pass(one);
  EXPECT_EQ(Pass(other), 0);
  EXPECT_EQ(Weights().used(), kPages * kPageBytes);
}

TEST_F(Paging, OffloadStreamsItsShareThoughAllWouldFit) {
  PagedWeights weights(pager, "m", {Pages(0, kPages)}, 0.25, 0);
  Pass(weights);
  EXPECT_EQ(weights.ResidentBytes(), 30 * kPageBytes);
  EXPECT_EQ(Pass(weights), 10 * kPageBytes);
}

TEST_F(Paging, PinnedAndStayingPagesSurviveAnyDemand) {
  PagedWeights weights(pager, "m", {Pages(0, kPages), Pages(0, 3, true)}, 0, 0);
  const Commitment staying = memory.Commit(Lifetime::kStanding, weights.staying_bytes());
  weights.LoadStaying();
  Pass(weights);
  const auto pin = weights.PinSlice(0, (kPages - 1) * kPageBytes, 1);
  EXPECT_THAT([&] { memory.Charge(Purpose::kState, 200 * kMiB); }, FailsWith(ErrorCode::kNoRoom, "budget"));
  EXPECT_EQ(weights.ResidentBytes(), 4 * kPageBytes);
}

}  // namespace
}  // namespace ballast
