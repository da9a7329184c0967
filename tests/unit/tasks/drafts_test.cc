#include <cmath>

#include "core/catalog/step_costs.h"
#include "core/scheduler/step_drafts.h"
#include "core/tasks/generate/ngram_drafter.h"
#include "tests/support/job_fixture.h"

namespace ballast {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<TokenId> GuessesAfter(const std::vector<TokenId>& tokens, int64_t most) {
  NgramDrafter drafter;
  drafter.Propose(tokens, most);
  return {drafter.guesses().begin(), drafter.guesses().end()};
}

TEST(NgramDrafter, FollowsTheLongestMatchAndThenTheLatest) {
  EXPECT_THAT(GuessesAfter({1, 2, 3, 4, 5, 2, 8, 9, 1, 2}, 3), ElementsAre(3, 4, 5));
  EXPECT_THAT(GuessesAfter({2, 3, 4, 2, 8, 9, 2}, 2), ElementsAre(8, 9));
  EXPECT_THAT(GuessesAfter({9, 1, 2, 1, 2}, 5), ElementsAre(1, 2, 1, 2, 1));
  EXPECT_THAT(GuessesAfter({1, 2, 3}, 5), IsEmpty());
  EXPECT_THAT(GuessesAfter({1}, 5), IsEmpty());
}

TEST(NgramDrafter, LearnsFromGuessesThatNoStepHasChecked) {
  for (const TokenId next : {3, 4}) {
    NgramDrafter drafter;
    const std::vector<TokenId> tokens = {1, 2, 3, 1, 2};
    for (int i = 0; i < 100; ++i) {
      drafter.Propose(tokens, 1);
      drafter.Learn({&next, 1});
    }
    drafter.Propose(tokens, 1);
    EXPECT_NEAR(drafter.Chances()[0], next == 3 ? 1 : 0, 0.1);
  }
}

// Steps of 1 to 8 tokens in turn, each a tenth too quick or too slow.
void Measure(StepCosts& costs, double milliseconds, double slope, int steps = 100) {
  for (int i = 0; i < steps; ++i) {
    const double time = milliseconds * (1 + slope * (i % 8)) * (i % 3 == 0 ? 1.1 : 0.95);
    costs.AddStep(1 + i % 8, std::chrono::microseconds(std::lround(1000 * time)));
  }
}

TEST(StepCosts, FindWhatATokenMoreCostsAndFollowAChange) {
  StepCosts costs;
  Measure(costs, 80, 0.3);
  EXPECT_NEAR(costs.OfStep(11), 4, 0.3);
  Measure(costs, 900, 0.02, /*steps=*/24);  // It has begun to stream.
  EXPECT_NEAR(costs.OfStep(11), 1.2, 0.15);
}

TEST(StepCosts, WhatIsNotMeasuredAnyMoreIsTriedAgainInTime) {
  StepCosts costs;
  const double hoped = costs.OfStep(8);
  Measure(costs, 80, 0.7);
  costs.AddDraftPass(std::chrono::milliseconds(80));
  EXPECT_GT(costs.OfDraftPass(0.02), 0.7);
  for (int i = 0; i < 2000; ++i) costs.AddStep(1, std::chrono::milliseconds(80));
  EXPECT_NEAR(costs.OfStep(8), hoped, 0.01);
  EXPECT_NEAR(costs.OfDraftPass(0.02), 0.02, 0.001);
}

class DraftLengths : public JobFixture {
 protected:
  int64_t Length(double slope, double chance, double cost = 0, int64_t jobs = 1) {
    model->step_costs() = {};
    Measure(model->step_costs(), 80, slope);
    const StepDrafts drafts(lanes, room, *model, batch, jobs);
    return drafts.Choose(std::vector(drafts.most(), chance), cost).length;
  }

  Lease model = Open("generator");
  StepMemory::Claim room{lanes.step_memory()};
  Batch batch;
};

TEST_F(DraftLengths, FollowAcceptanceAndCostDownToNone) {
  EXPECT_GE(Length(0.02, 0.7), 6);
  EXPECT_THAT(Length(0.3, 0.7), testing::AnyOf(1, 2, 3));
  EXPECT_EQ(Length(0.3, 0.99), kDraftedStepTokens - 1);
  EXPECT_EQ(Length(0.3, 0.25), 0);
  EXPECT_EQ(Length(0.02, 0.7, /*cost=*/0.8), 0);
  EXPECT_EQ(Length(0.02, 0.99, 0, /*jobs=*/3), 4);
}

TEST_F(DraftLengths, TakeOnlyMemoryThatIsFree) {
  batch.ids = {1};
  batch.segments.push_back({.count = 1});
  const Commitment rest = LeaveOnly(5 * FakeBackend::kBytesPerToken);
  EXPECT_EQ(StepDrafts(lanes, room, *model, batch, 1).FindRoom(14), 3);
}

}  // namespace
}  // namespace ballast
