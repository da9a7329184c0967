#include "core/scheduler/batch_lane.h"

#include <deque>
#include <list>
#include <thread>

#include "tests/support/awaited_caller.h"
#include "tests/support/job_fixture.h"

namespace ballast {
namespace {

// A generation whose tokens are all its letter. It runs its prompt, and then one token at a time.
class LetterJob final : public BatchedJob {
 public:
  LetterJob(Lanes& lanes, Lease model, Caller& caller, char letter, int64_t prompt)
      : BatchedJob(caller), letter_(letter), tokens_(prompt) {
    model_ = std::move(model);
    hold_ = lanes.step_memory().Keep(lanes.RoomFor(*model_, {1}));
    Enter(lanes);
  }

  Admission Start(bool /*its_turn*/) override { return Admission::kStarted; }
  int64_t done() const { return done_; }

  bool has_room = true;
  std::function<void()> on_join = [] {};
  std::function<void()> on_take = [] {};

 private:
  Progress Continue() override { return Progress::kWantsStep; }
  bool decoding() const override { return tokens_ - done_ == 1; }
  int64_t Pending() const override { return tokens_ - done_; }
  int64_t Offer(int64_t most, bool /*leads*/) override { return std::min(most, tokens_ - done_); }

  bool Join(int64_t tokens, Batch& batch) override {
    on_join();
    if (!has_room) return false;
    segment_ = {.first_row = std::ssize(batch.ids), .count = tokens};
    batch.segments.push_back(segment_);
    batch.ids.insert(batch.ids.end(), tokens, letter_);
    return true;
  }

  void Take(const Batch& /*batch*/, const StepResult& result) override {
    on_take();
    for (int64_t row = 0; row < segment_.count; ++row)
      EXPECT_EQ(*result.rows[segment_.first_row + row], letter_);
    done_ += segment_.count;
    if (done_ == tokens_) ++tokens_;
  }

  int64_t Rewind() override { return done_; }

  const char letter_;
  int64_t tokens_;
  int64_t done_ = 0;
  Segment segment_;
  StepMemory::Hold hold_;
};

class ContinuousBatching : public JobFixture {
 protected:
  // The first is a, the next b, and so on.
  LetterJob& Add(int64_t prompt) {
    const auto letter = static_cast<char>('a' + callers.size());
    return jobs.emplace_back(lanes, model, callers.emplace_back(), letter, prompt);
  }

  static std::optional<ErrorCode> FailureOf(LetterJob& job) {
    try {
      job.Advance();
      return std::nullopt;
    } catch (const Error& error) {
      return error.code();
    }
  }

  Lane::Planned Plan() {
    std::vector<Job*> ready;
    for (LetterJob& job : jobs) {
      if (!FailureOf(job)) ready.push_back(&job);
    }
    return jobs.front().lane()->Plan(ready, {stopping});
  }

  // Runs a step, in which the backend does `meanwhile`. Returns its batch, as in "a1 b255", or "none".
  std::string RunStep(const std::function<void(const Batch&)>& meanwhile = nullptr) {
    std::string described;
    backend.during_step = [&](const Batch& batch) {
      for (const Segment& segment : batch.segments) {
        described += Format("{}{}{}", described.empty() ? "" : " ",
                            static_cast<char>(batch.ids[segment.first_row]), segment.count);
      }
      if (meanwhile) meanwhile(batch);
    };
    const Lane::Planned planned = Plan();
    if (planned.step == nullptr) return "none";
    planned.step->Run();
    jobs.front().lane()->Commit();
    return described;
  }

  static void FillDevice(const Batch& /*batch*/) { Fail(ErrorCode::kDeviceFull, "the GPU is full"); }

  Lease model = Open("generator");
  std::atomic<bool> stopping = false;
  std::deque<AwaitedCaller> callers;
  std::list<LetterJob> jobs;
};

TEST_F(ContinuousBatching, DecodeGoesBeforeAnOlderPrefillWhichFillsTheStepTo256Tokens) {
  Add(600);
  Add(1);
  Add(1);
  EXPECT_EQ(RunStep(), "b1 c1 a254");
  EXPECT_EQ(RunStep(), "b1 c1 a254");
  EXPECT_EQ(RunStep(), "b1 c1 a92");
  EXPECT_EQ(RunStep(), "a1 b1 c1");
  EXPECT_EQ(lanes.steps(), 4);
  EXPECT_EQ(lanes.batched_jobs(), 12);
}

TEST_F(ContinuousBatching, LongPromptsTakeTurnsAndAShortOneFillsWhatTheyLeave) {
  Add(600);
  Add(300);
  EXPECT_EQ(RunStep(), "a256");
  EXPECT_EQ(RunStep(), "b256");
  EXPECT_EQ(RunStep(), "a256");
  EXPECT_EQ(RunStep(), "b44 a88");
}

TEST_F(ContinuousBatching, OneKeysPromptTakesTurnsWithAllOfAnothersTogether) {
  for (int i = 0; i < 5; ++i) Add(600);
  EXPECT_EQ(RunStep(), "a256");
  Add(512);
  callers.back().key = "other";
  EXPECT_EQ(RunStep(), "f256");
  EXPECT_EQ(RunStep(), "b256");
  EXPECT_EQ(RunStep(), "f256");
}

TEST_F(ContinuousBatching, WithRoomForOneTokenKeysTakeTurnsAndAPromptIsNotLeftOut) {
  for (int i = 0; i < 5; ++i) Add(1);
  const Commitment others = LeaveOnly(0);
  EXPECT_EQ(RunStep(), "a1");
  Add(1);
  callers.back().key = "other";
  EXPECT_EQ(RunStep(), "f1");
  EXPECT_EQ(RunStep(), "b1");
  Add(3);
  EXPECT_EQ(RunStep(), "f1");
  EXPECT_EQ(RunStep(), "g1");
  EXPECT_EQ(RunStep(), "c1");
}

TEST_F(ContinuousBatching, APrefillIsHalvedUntilThereIsRoomWhichIsGivenBackAfterTheStep) {
  Add(1);
  Add(600);
  const Commitment others = LeaveOnly(70 * FakeBackend::kBytesPerToken);
  EXPECT_EQ(RunStep(), "a1 b63");
  EXPECT_EQ(memory.Snapshot().uncommitted(), 70 * FakeBackend::kBytesPerToken);
}

TEST_F(ContinuousBatching, WithNoRoomToSpareJobsTakeTurnsInTheRoomThatTheyShare) {
  Add(1);
  const Commitment others = LeaveOnly(0);
  Add(1);
  EXPECT_EQ(RunStep(), "a1");
  EXPECT_EQ(RunStep(), "b1");
  EXPECT_EQ(RunStep(), "a1");
}

TEST_F(ContinuousBatching, AJobThatFailsAsItJoinsOrTakesItsResultFailsAlone) {
  LetterJob& joining = Add(10);
  LetterJob& taking = Add(20);
  LetterJob& sound = Add(30);
  joining.on_join = [] { FailArgument("wrong"); };
  taking.on_take = [] { FailFile("damaged"); };
  EXPECT_EQ(RunStep(), "b20 c30");
  EXPECT_EQ(FailureOf(joining), ErrorCode::kInvalidArgument);
  EXPECT_EQ(FailureOf(taking), ErrorCode::kFailedPrecondition);
  EXPECT_EQ(sound.done(), 30);
  EXPECT_EQ(RunStep(), "c1");
}

TEST_F(ContinuousBatching, AFailedStepFailsItsOwnJobsAndNoOthers) {
  LetterJob& inside = Add(256);
  Add(5);
  EXPECT_EQ(RunStep([](const Batch& /*batch*/) { FailFile("the weights have changed"); }), "a256");
  EXPECT_EQ(FailureOf(inside), ErrorCode::kFailedPrecondition);
  EXPECT_EQ(inside.done(), 0);
  EXPECT_EQ(RunStep(), "b5");
}

TEST_F(ContinuousBatching, AfterAFullDeviceEachJobTriesAloneAndOneThatFillsItAgainFails) {
  LetterJob& heavy = Add(100);
  LetterJob& light = Add(10);
  EXPECT_EQ(RunStep(FillDevice), "a100 b10");
  EXPECT_EQ(RunStep(FillDevice), "a100");
  EXPECT_EQ(FailureOf(heavy), ErrorCode::kDeviceFull);
  Add(1);
  EXPECT_EQ(RunStep(), "b10");
  EXPECT_EQ(light.done(), 10);
  EXPECT_EQ(RunStep(), "c1 b1");
}

TEST_F(ContinuousBatching, AJobThatHasGotFurtherMayTryAgainAfterAnotherFullDevice) {
  LetterJob& job = Add(10);
  RunStep(FillDevice);
  EXPECT_EQ(RunStep(), "a10");
  RunStep(FillDevice);
  EXPECT_EQ(RunStep(), "a1");
  EXPECT_EQ(job.done(), 11);
}

TEST_F(ContinuousBatching, AStepIsAbandonedOnlyOnceAllOfItsOwnCallersHaveGone) {
  Add(128);
  Add(128);
  Add(128);
  const std::string batch = RunStep([&](const Batch& running) {
    EXPECT_FALSE(running.abandoned());
    callers[0].cancelled = true;
    EXPECT_FALSE(running.abandoned());
    callers[1].cancelled = true;
    EXPECT_TRUE(running.abandoned());
  });
  EXPECT_EQ(batch, "a128 b128");
}

TEST_F(ContinuousBatching, AStepThatIsAbandonedForAStopFailsAsUnavailable) {
  LetterJob& job = Add(10);
  RunStep([&](const Batch& running) {
    stopping = true;
    if (running.abandoned()) throw CancelledError();
  });
  EXPECT_EQ(FailureOf(job), ErrorCode::kUnavailable);
}

TEST_F(ContinuousBatching, AStepCanRunOnAnotherThreadAndItsJobsHearNothingUntilItIsCommitted) {
  LetterJob& job = Add(10);
  PlannedStep* step = Plan().step;
  ASSERT_NE(step, nullptr);
  std::thread([step] { step->Run(); }).join();
  EXPECT_EQ(job.done(), 0);
  job.lane()->Commit();
  EXPECT_EQ(job.done(), 10);
}

TEST_F(ContinuousBatching, WhenNoJobHasHadRoomForAMinuteTheYoungestFails) {
  LetterJob& oldest = Add(10);
  LetterJob& youngest = Add(10);
  oldest.has_room = youngest.has_room = false;
  EXPECT_FALSE(Plan().failed_jobs);
  now += std::chrono::seconds(59);
  EXPECT_FALSE(Plan().failed_jobs);
  now += std::chrono::seconds(1);
  EXPECT_TRUE(Plan().failed_jobs);
  EXPECT_EQ(FailureOf(youngest), ErrorCode::kResourceExhausted);
  oldest.has_room = true;
  EXPECT_EQ(RunStep(), "a10");
}

TEST_F(ContinuousBatching, TheMinuteOfAStalemateBeginsAgainAfterAStepOrOnceItsJobsHaveGone) {
  const auto stall_for_59_seconds = [&] {
    jobs.back().has_room = false;
    EXPECT_EQ(RunStep(), "none");
    now += std::chrono::seconds(59);
    EXPECT_FALSE(Plan().failed_jobs);
  };
  Add(10);
  stall_for_59_seconds();
  jobs.back().has_room = true;
  EXPECT_EQ(RunStep(), "a10");
  stall_for_59_seconds();
  jobs.clear();
  Add(10);
  stall_for_59_seconds();
}

TEST_F(ContinuousBatching, JobsShareALaneOnlyWithThoseOfTheirModel) {
  Add(1);
  Add(1);
  model = Open("encoder");
  Add(1);
  std::vector<Lane*> of_jobs;
  for (LetterJob& job : jobs) of_jobs.push_back(job.lane());
  EXPECT_EQ(of_jobs[0], of_jobs[1]);
  EXPECT_NE(of_jobs[0], of_jobs[2]);
}

}  // namespace
}  // namespace ballast
