#include "core/tasks/embed/embed_job.h"
#include "core/tasks/generate/generate_job.h"
#include "tests/support/held_caller.h"
#include "tests/support/job_fixture.h"

namespace ballast {
namespace {

class PreparingInputs : public JobFixture {
 protected:
  using enum Job::Admission;

  std::unique_ptr<Job> BeginEmbedding(Caller& caller) {
    auto job = MakeEmbedJob(services, {.model = {"encoder"}, .texts = {"w1 w2"}}, caller, [](const auto&) {});
    EXPECT_EQ(job->Start(/*its_turn=*/true), kPreparing);
    return job;
  }

  Lease encoder = Open("encoder");
  Lease generator = Open("generator");
  AwaitedCaller quick;
  HeldCaller held;
};

TEST_F(PreparingInputs, AModelsShortInputsOfOneRoundStartInOneRound) {
  const auto other = MakeGenerateJob(services, {.model = {"generator"}, .text = "w1", .max_tokens = 1}, quick,
                                     [](const auto&) {});
  ASSERT_EQ(other->Start(/*its_turn=*/true), kPreparing);
  const auto first = BeginEmbedding(quick);
  const auto second = BeginEmbedding(held);
  held.reached.wait();
  preparers.Collect();
  EXPECT_EQ(other->Start(/*its_turn=*/true), kStarted);
  EXPECT_EQ(first->Start(/*its_turn=*/true), kPreparing);

  held.release.count_down();
  for (int task = 0; task < 3; ++task) prepared.acquire();
  preparers.Collect();
  EXPECT_EQ(first->Start(/*its_turn=*/true), kStarted);
  EXPECT_EQ(second->Start(/*its_turn=*/true), kStarted);
  EXPECT_FALSE(preparers.busy());
}

TEST_F(PreparingInputs, OneDoesNotWaitForThoseOfALaterRound) {
  const auto first = BeginEmbedding(quick);
  preparers.Collect();
  const auto second = BeginEmbedding(held);
  held.reached.wait();
  preparers.Collect();
  EXPECT_EQ(first->Start(/*its_turn=*/true), kStarted);
  held.release.count_down();
}

TEST_F(PreparingInputs, ACancelledOneEndsAtOnceUnlessItIsBeingRead) {
  const auto running = BeginEmbedding(held);
  const auto queued = BeginEmbedding(quick);
  held.reached.wait();
  held.inner.cancelled = true;
  quick.cancelled = true;
  EXPECT_THAT([&] { queued->Start(/*its_turn=*/true); }, FailsWith(ErrorCode::kCancelled, "cancelled"));
  EXPECT_EQ(running->Start(/*its_turn=*/true), kPreparing);
  held.release.count_down();
  EXPECT_THAT([&] { Start(*running, /*its_turn=*/true); }, FailsWith(ErrorCode::kCancelled, "cancelled"));
}

TEST_F(PreparingInputs, OneThatFindsNoRoomHoldsNothingAndIsPreparedAgain) {
  std::unique_ptr<Job> job;
  {
    const Commitment others = LeaveOnly(0);
    job = BeginEmbedding(quick);
    EXPECT_THAT([&] { Start(*job, /*its_turn=*/true); }, FailsWith(ErrorCode::kNoRoom, "budget"));
  }
  EXPECT_FALSE(preparers.busy());
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kRequest), 0);
  EXPECT_EQ(Start(*job, /*its_turn=*/true), kStarted);
}

}  // namespace
}  // namespace ballast
