#include "core/scheduler/scheduler.h"

#include "tests/support/awaited_caller.h"
#include "tests/support/calling_lane.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

struct Script {
  char lane = 'a';
  int64_t steps = 1;
  int64_t bytes = 0;
  int milliseconds = 1;     // What a step of its lane takes.
  bool ends_short = false;  // It throws kNoRoom after its last step.
  bool tells_its_bytes = false;
};

class ScriptedJob final : public Job {
 public:
  ScriptedJob(MemoryManager& memory, CallingLane<ScriptedJob>& lane, Script given)
      : script(given), memory_(memory), lane_(lane) {}
  ~ScriptedJob() override {
    if (started_) lane_.Leave(*this);
  }

  Admission Start(bool its_turn) override {
    if (!its_turn) return Admission::kNeedsRoom;
    held_ = memory_.Commit(Lifetime::kRequest, script.bytes);
    lane_.Enter(*this);
    started_ = true;
    return Admission::kStarted;
  }
  Progress Advance() override {
    if (script.steps > 0) return Progress::kWantsStep;
    if (script.ends_short) Fail(ErrorCode::kNoRoom, "it needs more");
    return Progress::kDone;
  }
  Lane* lane() override { return &lane_; }
  std::optional<int64_t> committed_bytes() const override {
    return script.tells_its_bytes ? std::optional(held_.bytes()) : std::nullopt;
  }

  Script script;

 private:
  MemoryManager& memory_;
  CallingLane<ScriptedJob>& lane_;
  bool started_ = false;
  Commitment held_;
};

class Scheduling : public testing::Test {
 protected:
  using Callers = std::vector<std::shared_ptr<AwaitedCaller>>;

  Scheduling() {
    for (auto& lane : lanes) lane.work = [this](const auto& jobs) { return Step(jobs); };
  }

  // They arrive together.
  Callers Submit(const std::vector<Script>& scripts) {
    Callers callers;
    scheduler.Execute([&] {
      for (const Script& script : scripts)
        scheduler.Submit(std::make_unique<ScriptedJob>(memory, lanes.at(script.lane - 'a'), script),
                         callers.emplace_back(std::make_shared<AwaitedCaller>()));
    });
    return callers;
  }

  // A letter for each job in each step, with a space after the step.
  std::string Run(const std::vector<Script>& scripts) {
    for (const auto& caller : Submit(scripts)) EXPECT_EQ(caller->outcome.get(), std::nullopt);
    return steps;
  }

  bool Step(const std::vector<ScriptedJob*>& jobs) {
    now += std::chrono::milliseconds(jobs[0]->script.milliseconds);
    for (ScriptedJob* job : jobs) {
      Script& script = job->script;
      --script.steps;
      steps += script.lane;
    }
    steps += ' ';
    if (after_step) after_step();
    return true;
  }

  MemoryManager memory{100};
  Clock::time_point now;
  std::string steps;
  std::function<void()> after_step;
  std::array<CallingLane<ScriptedJob>, 4> lanes;
  Scheduler scheduler{memory,
                      {.upkeep = [] { return Clock::time_point::max(); }, .now = [this] { return now; }}};
};

TEST_F(Scheduling, JobsOfALaneShareStepsAndJoinAndLeaveBetweenThem) {
  Callers late;
  after_step = [&] {
    if (steps == "aa ") late = Submit({{.steps = 2}});
  };
  EXPECT_EQ(Run({{.steps = 2}, {.steps = 4}}), "aa aaa aa a ");
}

TEST_F(Scheduling, LanesShareTimeNotSteps) {
  const std::string order =
      Run({{.lane = 'a', .steps = 10, .milliseconds = 10}, {.lane = 'b', .steps = 500}}).substr(0, 2 * 55);
  EXPECT_EQ(std::ranges::count(order, 'a'), 5);
  EXPECT_EQ(std::ranges::count(order, 'b'), 50);
}

TEST_F(Scheduling, LanesThatComeAndGoDoNotStarveOneThatIsAhead) {
  // In each one's step, the next but one gets a job.
  after_step = [&] {
    const char lane = steps[steps.size() - 2];
    if (lane != 'd' && steps.size() < 400) Submit({{.lane = static_cast<char>('a' + (lane - 'a' + 2) % 3)}});
  };
  Submit({{.lane = 'd', .steps = 2, .milliseconds = 10}, {.lane = 'a'}, {.lane = 'b'}})[0]->outcome.wait();
  scheduler.Stop();
  EXPECT_LT(steps.rfind('d') / 2, 40);
}

TEST_F(Scheduling, ALanesWeightCountsItsTimeThatManyTimes) {
  lanes[0].weight = 4;
  const std::string order = Run({{.lane = 'a', .steps = 50}, {.lane = 'b', .steps = 50}}).substr(0, 2 * 50);
  EXPECT_EQ(std::ranges::count(order, 'a'), 10);
}

TEST_F(Scheduling, ALaneThatCanRunNothingIsPassedOver) {
  lanes[0].work = [this](const auto& jobs) { return steps.size() >= 4 && Step(jobs); };
  EXPECT_EQ(Run({{.lane = 'a'}, {.lane = 'b', .steps = 2}}), "b b a ");
}

TEST_F(Scheduling, RunningShortOfRoomIsWorthARetryOnlyWhileOthersHoldSome) {
  memory.SetBudget(kGiB);
  const auto outcome = [this](const std::vector<Script>& scripts) {
    const Callers callers = Submit(scripts);
    callers.back()->outcome.wait();
    return callers[0]->outcome.get();
  };
  const Script plain{.bytes = 8 * kMiB, .ends_short = true};
  const Script telling{.bytes = 8 * kMiB, .ends_short = true, .tells_its_bytes = true};
  EXPECT_EQ(outcome({plain}), ErrorCode::kResourceExhausted);
  EXPECT_EQ(outcome({plain, {.steps = 5}}), ErrorCode::kNoRoom);
  EXPECT_EQ(outcome({telling, {.steps = 5, .bytes = kKiB}}), ErrorCode::kResourceExhausted);
  EXPECT_EQ(outcome({telling, {.steps = 5, .bytes = 8 * kMiB}}), ErrorCode::kUnavailable);
}

TEST_F(Scheduling, AJobThatCannotTellWhatItTakesDoesNotPassOneThatWaitsForRoom) {
  EXPECT_EQ(
      Run({{.lane = 'a', .steps = 2, .bytes = 60}, {.lane = 'b', .bytes = 100}, {.lane = 'c', .bytes = 10}}),
      "a a b c ");
}

TEST_F(Scheduling, WhatCannotFitEvenAloneIsRefusedAndTheRestGoOn) {
  const Callers callers = Submit({{.steps = 3, .bytes = 10}, {.bytes = 101}, {.bytes = 100}});
  EXPECT_EQ(callers[1]->outcome.get(), ErrorCode::kResourceExhausted);
  EXPECT_EQ(callers[2]->outcome.get(), std::nullopt);
}

TEST_F(Scheduling, ACancelEndsAJobBeforeItsNextStepWhetherItRunsOrWaits) {
  Callers callers;
  after_step = [&] { callers[0]->cancelled = callers[1]->cancelled = steps == "a a "; };
  scheduler.Execute([&] { callers = Submit({{.steps = 100, .bytes = 100}, {.lane = 'b', .bytes = 100}}); });
  for (const auto& caller : callers) EXPECT_EQ(caller->outcome.get(), ErrorCode::kCancelled);
  EXPECT_EQ(steps, "a a ");
  EXPECT_EQ(memory.Snapshot().committed_total(), 0);
}

TEST_F(Scheduling, AJobWithASlowReaderRestsWhileOthersRun) {
  Callers callers;
  scheduler.Execute([&] {
    callers = Submit({{.lane = 'a'}, {.lane = 'b', .steps = 3}});
    callers[0]->backlogged = true;
  });
  callers[1]->outcome.wait();
  callers[0]->backlogged = false;
  scheduler.Wake();
  callers[0]->outcome.wait();
  EXPECT_EQ(steps, "b b b a ");
}

TEST_F(Scheduling, StoppingFailsWhatIsLeftAndWhatComesLater) {
  const Callers callers = Submit({{.steps = 1'000'000'000, .bytes = 100}, {.bytes = 100}});
  scheduler.Stop();
  for (const auto& caller : callers) EXPECT_EQ(caller->outcome.get(), ErrorCode::kUnavailable);
  EXPECT_THAT([&] { Submit({}); }, FailsWith(ErrorCode::kUnavailable, "stopping"));
}

}  // namespace
}  // namespace ballast
