#include "core/scheduler/scheduler.h"

#include "tests/support/awaited_caller.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

struct Script {
  char lane = 'a';
  int64_t steps = 1;
  int64_t bytes = 0;
  int milliseconds = 1;  // What a step of its lane takes.
};

class ScriptedJob final : public Job {
 public:
  ScriptedJob(MemoryManager& memory, Script given) : script(given), memory_(memory) {}

  Admission Start(bool its_turn) override {
    if (!its_turn) return Admission::kNeedsRoom;
    held_ = memory_.Commit(Lifetime::kRequest, script.bytes);
    return Admission::kStarted;
  }
  Progress Advance() override { return script.steps > 0 ? Progress::kWantsStep : Progress::kDone; }
  const void* lane() const override { return &"abcdefgh"[script.lane - 'a']; }

  Script script;

 private:
  MemoryManager& memory_;
  Commitment held_;
};

class Scheduling : public testing::Test {
 protected:
  using Callers = std::vector<std::shared_ptr<AwaitedCaller>>;

  // They arrive together.
  Callers Submit(const std::vector<Script>& scripts) {
    Callers callers;
    scheduler.Execute([&] {
      for (const Script& script : scripts)
        scheduler.Submit(std::make_unique<ScriptedJob>(memory, script),
                         callers.emplace_back(std::make_shared<AwaitedCaller>()));
    });
    return callers;
  }

  // A letter for each job in each step, with a space after the step.
  std::string Run(const std::vector<Script>& scripts) {
    for (const auto& caller : Submit(scripts)) EXPECT_EQ(caller->outcome.get(), std::nullopt);
    return steps;
  }

  bool Step(std::span<Job* const> jobs) {
    now += std::chrono::milliseconds(static_cast<ScriptedJob*>(jobs[0])->script.milliseconds);
    for (Job* job : jobs) {
      Script& script = static_cast<ScriptedJob*>(job)->script;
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
  Scheduler scheduler{memory,
                      {.step = [this](auto jobs) { return Step(jobs); },
                       .upkeep = [] { return Clock::time_point::max(); },
                       .now = [this] { return now; }}};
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

TEST_F(Scheduling, ASmallJobDoesNotPassALargeOneThatWaitsForRoom) {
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
