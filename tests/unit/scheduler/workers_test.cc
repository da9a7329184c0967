// The scheduler beside steps that a test holds mid-way.

#include <latch>
#include <semaphore>
#include <thread>

#include "core/base/passing.h"
#include "core/base/worker.h"
#include "core/memory/allowances.h"
#include "core/scheduler/scheduler.h"
#include "tests/support/awaited_caller.h"
#include "tests/support/calling_lane.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

struct SteppingJob final : Job {
  SteppingJob(CallingLane<SteppingJob>& own, int64_t count) : place(own), steps(count) {}
  ~SteppingJob() override { place.Leave(*this); }

  Admission Start(bool /*its_turn*/) override {
    place.Enter(*this);
    return Admission::kStarted;
  }
  Progress Advance() override { return steps > 0 ? Progress::kWantsStep : Progress::kDone; }
  Lane* lane() override { return &place; }

  CallingLane<SteppingJob>& place;
  int64_t steps;
};

// A lane whose steps go on offering to let others pass for as long as it is `held`.
struct HeldLane {
  HeldLane() {
    lane.work = [this](const std::vector<SteppingJob*>& jobs) {
      for (SteppingJob* job : jobs) job->steps -= fits ? 1 : 0;
      ++plans;
      return fits.load();
    };
    lane.compute = [this] {
      entered.release();
      while (held) {
        LetOthersPass();
        ++offers;
        std::this_thread::yield();
      }
    };
  }

  // Waits until a step that is held has had a thousand more chances to pause.
  void AwaitOffers() const {
    for (const int64_t until = offers + 1000; offers < until;) std::this_thread::yield();
  }

  CallingLane<SteppingJob> lane;
  std::counting_semaphore<> entered{0};
  std::atomic<bool> held = false;
  std::atomic<bool> fits = true;
  std::atomic<int64_t> offers = 0;
  std::atomic<int64_t> plans = 0;
};

class Workers : public testing::Test {
 protected:
  using Outcome = std::shared_future<std::optional<ErrorCode>>;

  ~Workers() override {
    for (HeldLane& each : lanes) each.held = false;
  }

  Outcome Submit(HeldLane& on, int64_t cost, DeviceId device = kHost, int64_t steps = 1) {
    on.lane.cost = cost;
    on.lane.place = device;
    const auto caller = std::make_shared<AwaitedCaller>();
    scheduler.Submit(std::make_unique<SteppingJob>(on.lane, steps), caller);
    return caller->outcome;
  }

  // Returns once its step is under way.
  Outcome Hold(HeldLane& on, int64_t cost, DeviceId device = kHost) {
    on.held = true;
    const Outcome outcome = Submit(on, cost, device);
    on.entered.acquire();
    return outcome;
  }

  // Whatever was submitted has been through a whole round.
  void AwaitRound() {
    scheduler.Execute([] {});
    scheduler.Execute([] {});
  }

  MemoryManager memory{{{"cpu", 2 * Allowances::kWindowBytes}, {"disk", 0}, {"cuda:0", 0}, {"cuda:1", 0}}};
  std::array<HeldLane, 3> lanes;
  // What each round of the scheduler seems to take, besides its real time.
  std::atomic<Clock::duration> round_time{};
  Clock::duration rounds_time{};
  Scheduler scheduler{memory,
                      {.upkeep =
                           [this] {
                             rounds_time += round_time;
                             return Clock::time_point::max();
                           },
                       .now = [this] { return Clock::now() + rounds_time; }}};
};

TEST_F(Workers, AShortJobFinishesWhileALongStepIsHeldAndMayBePassedInTurn) {
  const Outcome large = Hold(lanes[0], 1000);
  const Outcome middling = Hold(lanes[1], 100);
  EXPECT_EQ(Submit(lanes[2], 10, kHost, 5).get(), std::nullopt);
  EXPECT_FALSE(IsReady(middling));
  lanes[1].held = false;
  EXPECT_EQ(middling.get(), std::nullopt);
  EXPECT_FALSE(IsReady(large));
  lanes[0].held = false;
  EXPECT_EQ(large.get(), std::nullopt);
}

TEST_F(Workers, AStepOfLikeLengthWaitsItsTurn) {
  Hold(lanes[0], 1000);
  const Outcome other = Submit(lanes[1], 300);
  AwaitRound();
  lanes[0].AwaitOffers();
  EXPECT_EQ(lanes[1].plans, 0);
  lanes[0].held = false;
  EXPECT_EQ(other.get(), std::nullopt);
}

TEST_F(Workers, AnEndlessShortJobDoesNotStopTheLongStep) {
  const Outcome large = Hold(lanes[0], 1000);
  Submit(lanes[1], 1, kHost, kSaturated);
  lanes[1].entered.acquire();
  lanes[0].AwaitOffers();
  lanes[0].held = false;
  EXPECT_EQ(large.get(), std::nullopt);
}

TEST_F(Workers, NorDoesOneWhoseStepsAreShorterThanTheSchedulersWorkBetweenThem) {
  round_time = std::chrono::milliseconds(20);
  const Outcome large = Hold(lanes[0], 1000);
  Submit(lanes[1], 1, kHost, kSaturated);
  lanes[1].entered.acquire();
  lanes[0].AwaitOffers();
  lanes[0].held = false;
  EXPECT_EQ(large.get(), std::nullopt);
}

TEST_F(Workers, AStepWithNoMemoryToPassInIsPlannedOnceAndThenWaits) {
  Hold(lanes[0], 1000);
  lanes[1].fits = false;
  const Outcome small = Submit(lanes[1], 1);
  while (lanes[1].plans == 0) std::this_thread::yield();
  AwaitRound();
  lanes[0].AwaitOffers();
  EXPECT_EQ(lanes[1].plans, 1);
  lanes[1].fits = true;
  lanes[0].held = false;
  EXPECT_EQ(small.get(), std::nullopt);
}

TEST_F(Workers, EveryDeviceIsInsideAStepAtOnce) {
  const std::array outcomes = {Hold(lanes[0], 1), Hold(lanes[1], 1, kFirstGpu),
                               Hold(lanes[2], 1, kFirstGpu + 1)};
  EXPECT_EQ(memory.Snapshot().committed_total(), 2 * Allowances::kWindowBytes);
  for (HeldLane& each : lanes) each.held = false;
  for (const Outcome& outcome : outcomes) EXPECT_EQ(outcome.get(), std::nullopt);
  EXPECT_EQ(memory.Snapshot().committed_total(), 0);
}

TEST_F(Workers, WithNoRoomForASecondWindowDevicesTakeTurns) {
  memory.SetBudget(0);
  Hold(lanes[0], 1);
  const Outcome on_gpu = Submit(lanes[1], 1, kFirstGpu, 3);
  Submit(lanes[2], 1, kHost, kSaturated);
  AwaitRound();
  EXPECT_EQ(lanes[1].plans, 0);
  lanes[0].held = false;
  EXPECT_EQ(on_gpu.get(), std::nullopt);
}

TEST_F(Workers, ACommitmentThatAStepStandsInTheWayOfIsMetOnceThatEnds) {
  struct Pinned final : Reclaimer {
    int64_t Reclaimable(DeviceId /*device*/) const override {
      ++asked;
      return scheduler->Idle(kHost) ? held.bytes() : 0;
    }
    bool Reclaim(int64_t /*bytes*/, DeviceId /*device*/) override {
      return std::exchange(held, {}).bytes() > 0;
    }
    Scheduler* scheduler = nullptr;
    Commitment held;
    mutable std::atomic<int> asked = 0;
  } pinned;
  pinned.scheduler = &scheduler;
  pinned.held = memory.Commit(Lifetime::kReclaimable, 2 * Allowances::kWindowBytes);
  memory.AddReclaimer(pinned, MemoryManager::Holding::kCommitted);
  Hold(lanes[0], 1);
  auto commitment = std::async(std::launch::async, [&] { return memory.Commit(Lifetime::kModel, kMiB); });
  while (pinned.asked == 0) std::this_thread::yield();
  lanes[0].held = false;
  EXPECT_EQ(commitment.get().bytes(), kMiB);
  scheduler.Stop();
}

TEST_F(Workers, StoppingEndsPausedStepsToo) {
  const Outcome large = Hold(lanes[0], 1000);
  const Outcome small = Hold(lanes[1], 1);
  const std::jthread releases([this] {
    while (!scheduler.stopping()) std::this_thread::yield();
    lanes[0].held = lanes[1].held = false;
  });
  scheduler.Stop();
  EXPECT_EQ(large.get(), ErrorCode::kUnavailable);
  EXPECT_EQ(small.get(), ErrorCode::kUnavailable);
}

TEST_F(Workers, TheWorkClockStandsStillWhileAStepIsStuckThoughTheSchedulerRuns) {
  scheduler.StartWorkClock();
  std::latch unstuck(1);
  lanes[0].lane.compute = [&] {
    lanes[0].entered.release();
    unstuck.wait();
  };
  const Outcome outcome = Hold(lanes[0], 1);
  // The worker may spin for a moment before it sleeps.
  std::chrono::nanoseconds before{};
  do {
    before = scheduler.WorkTime();
    AwaitRound();
  } while (scheduler.WorkTime() != before);
  unstuck.count_down();
  outcome.wait();
  EXPECT_GT(scheduler.WorkTime(), before);
}

}  // namespace
}  // namespace ballast
