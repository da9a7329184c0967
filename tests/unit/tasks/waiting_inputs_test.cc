#include "core/scheduler/lane.h"
#include "core/tasks/embed/embed_job.h"
#include "core/tasks/generate/generate_job.h"
#include "tests/support/awaited_caller.h"
#include "tests/support/job_fixture.h"

namespace ballast {
namespace {

// Of a generate request, and of an embed request.
class WaitingForRoom : public JobFixture, public testing::WithParamInterface<std::string> {
 protected:
  static constexpr int64_t kWords = 200;

  // Its input is the word w3, many times.
  std::unique_ptr<Job> MakeJob() {
    std::string text;
    for (int64_t word = 0; word < kWords; ++word) text += "w3 ";
    if (GetParam() == "encoder")
      return MakeEmbedJob(services, {.model = {"encoder"}, .texts = {text}}, caller,
                          [](const Embeddings& /*result*/) {});
    return MakeGenerateJob(services, {.model = {"generator"}, .text = text, .max_tokens = 4}, caller,
                           [](const GeneratedPiece& /*piece*/) {});
  }

  std::unique_ptr<Job> MakeWaitingJob() {
    std::unique_ptr<Job> job = MakeJob();
    EXPECT_EQ(Start(*job, /*its_turn=*/false), Job::Admission::kNeedsRoom);
    return job;
  }

  // The tokens of a started job's first step.
  std::vector<int32_t> FirstTokens(Job& job) {
    std::vector<int32_t> ids;
    backend.during_step = [&](const Batch& batch) {
      ids = batch.ids;
      throw CancelledError();
    };
    const std::atomic<bool> stopping = false;
    job.lane()->Plan(std::array{&job}, {stopping}).step->Run();
    job.lane()->Commit();
    return ids;
  }

  // Tokenizing charges its working memory, so it adds to `allocated`.
  Account RequestAccount() const { return memory.Snapshot().ledger.of(Purpose::kRequests); }

  Lease model = Open(GetParam());
  AwaitedCaller caller;
};

TEST_P(WaitingForRoom, AnInputIsTokenizedAndSizedOnceHoweverOftenItIsTried) {
  const std::unique_ptr<Job> job = MakeWaitingJob();
  const int64_t allocated = RequestAccount().allocated;
  const int64_t sizings = backend.sizings;
  EXPECT_GT(allocated, 0);
  EXPECT_GT(sizings, 0);
  for (int tries = 0; tries < 3; ++tries)
    EXPECT_EQ(Start(*job, /*its_turn=*/false), Job::Admission::kNeedsRoom);
  {
    const Commitment others = LeaveOnly(0);
    EXPECT_THAT([&] { Start(*job, /*its_turn=*/true); }, FailsWith(ErrorCode::kNoRoom, "budget"));
  }
  EXPECT_EQ(RequestAccount().allocated, allocated);
  ASSERT_EQ(Start(*job, /*its_turn=*/true), Job::Admission::kStarted);
  EXPECT_EQ(backend.sizings, sizings);
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kReclaimable), 0);
  EXPECT_THAT(FirstTokens(*job), testing::AllOf(testing::SizeIs(kWords), testing::Each(3)));
}

TEST_P(WaitingForRoom, WhatItKeepsIsChargedAndIsNotWaitedFor) {
  std::unique_ptr<Job> job = MakeWaitingJob();
  EXPECT_GE(RequestAccount().used(), 4 * kWords);
  EXPECT_LE(RequestAccount().used(), 16 * kWords);
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kReclaimable), RequestAccount().used());
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kRequest), 0);
  job = nullptr;
  EXPECT_EQ(RequestAccount().used(), 0);
  EXPECT_EQ(waiting.Reclaimable(kHost), 0);
}

TEST_P(WaitingForRoom, ThoseBehindGiveWayToTheHeadOfTheLineAndArePreparedAgain) {
  std::unique_ptr<Job> head = MakeJob();
  const int64_t idle = memory.Snapshot().committed_total();
  ASSERT_EQ(Start(*head, /*its_turn=*/true), Job::Admission::kStarted);
  const int64_t running = memory.Snapshot().committed_total() - idle;
  head = nullptr;

  // Room for one to run, with its tokenizer's working memory, and far less than that once these have taken
  // theirs.
  const Commitment others = LeaveOnly(running + 64 * kKiB);
  head = MakeWaitingJob();
  std::vector<std::unique_ptr<Job>> behind;
  while (memory.Snapshot().uncommitted() > running - 128 * kKiB) behind.push_back(MakeWaitingJob());
  const int64_t kept = waiting.Reclaimable(kHost);

  ASSERT_EQ(Start(*head, /*its_turn=*/true), Job::Admission::kStarted);
  EXPECT_LT(waiting.Reclaimable(kHost), kept - 64 * kKiB);
  head = nullptr;
  const int64_t sizings = backend.sizings;
  ASSERT_EQ(Start(*behind.back(), /*its_turn=*/true), Job::Admission::kStarted);
  EXPECT_GT(backend.sizings, sizings);
}

TEST_P(WaitingForRoom, AnInputIsPreparedAgainIfItsModelHasChanged) {
  const std::unique_ptr<Job> job = MakeWaitingJob();
  TinyModel::WriteTokenizer(root, GetParam(), /*reversed=*/true);
  ASSERT_EQ(Start(*job, /*its_turn=*/true), Job::Admission::kAwaitsLoad);
  AwaitOpening();
  ASSERT_EQ(Start(*job, /*its_turn=*/true), Job::Admission::kStarted);
  EXPECT_THAT(FirstTokens(*job), testing::AllOf(testing::SizeIs(kWords), testing::Each(29)));
}

TEST_P(WaitingForRoom, AnInputThatNoLongerFitsItsModelsContextIsRefused) {
  const std::unique_ptr<Job> job = MakeWaitingJob();
  root.Write(Path(GetParam()) / "ballast.yaml", "max_context: 100");
  ASSERT_EQ(Start(*job, /*its_turn=*/true), Job::Admission::kAwaitsLoad);
  AwaitOpening();
  EXPECT_THAT([&] { Start(*job, /*its_turn=*/true); },
              testing::Throws<Error>(testing::Property(&Error::cause, ErrorCause::kContextTooLong)));
}

TEST_P(WaitingForRoom, ARequestIsRefusedOnceItCouldNeverFit) {
  const std::unique_ptr<Job> job = MakeWaitingJob();
  const Commitment pinned = LeaveOnly(64 * kKiB, Lifetime::kStanding);
  EXPECT_THAT([&] { Start(*job, /*its_turn=*/false); }, FailsWith(ErrorCode::kResourceExhausted, "--memory"));
}

INSTANTIATE_TEST_SUITE_P(, WaitingForRoom, testing::Values("generator", "encoder"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace ballast
