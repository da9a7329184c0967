// Who starts when, through the real scheduler, with jobs that run until the test ends them.

#include "core/scheduler/waiting_line.h"

#include <deque>

#include "core/scheduler/scheduler.h"
#include "tests/support/awaited_caller.h"
#include "tests/support/calling_lane.h"
#include "tests/support/fixtures.h"

namespace ballast {
namespace {

constexpr int64_t kRoom = 100;  // Of each device.
constexpr int64_t kLong = 1000;

struct Wish {
  std::string key = "k";
  std::string model = "m";
  DeviceId device = kHost;
  int64_t bytes = 0;
  int64_t host_bytes = 0;  // Beside those.
  int64_t steps = kLong;
};

// What a test sees of its job, and tells it.
struct Seen {
  bool runs() const { return started && !ended; }

  Wish wish;
  std::shared_ptr<AwaitedCaller> caller = std::make_shared<AwaitedCaller>();
  std::atomic<Job::Admission> unready = Job::Admission::kNeedsRoom;  // Any other is what it answers.
  std::atomic<bool> ended = false;
  std::atomic<int64_t> started = 0;      // 1 for the first of all to start, and so on.
  std::atomic<int64_t> refused_at = -1;  // How many had started when it first found no memory.
  std::atomic<int64_t> asked = 0;
};

class HeldJob final : public Job {
 public:
  HeldJob(MemoryManager& memory, Lane& lane, Seen& seen, int64_t& starts)
      : memory_(memory), lane_(lane), seen_(seen), starts_(starts) {}

  Admission Start(bool its_turn) override {
    ++seen_.asked;
    if (seen_.unready != Admission::kNeedsRoom) return seen_.unready;
    const Wish& wish = seen_.wish;
    demand_ = {wish.model, wish.device, wish.bytes, kRoom, wish.steps};
    if (!its_turn) return Admission::kNeedsRoom;
    if (wish.bytes > memory_.Obtainable(wish.device) && seen_.refused_at < 0) seen_.refused_at = starts_;
    Commitment own = memory_.Commit(Lifetime::kRequest, wish.bytes, wish.device);
    on_host_ = memory_.Commit(Lifetime::kRequest, wish.host_bytes);
    own_ = std::move(own);
    seen_.started = ++starts_;
    return Admission::kStarted;
  }
  Progress Advance() override { return seen_.ended ? Progress::kDone : Progress::kAwaitsOthers; }
  Lane* lane() override { return &lane_; }

 private:
  MemoryManager& memory_;
  Lane& lane_;
  Seen& seen_;
  int64_t& starts_;
  Commitment own_;
  Commitment on_host_;
};

class FairAdmission : public testing::Test {
 protected:
  using Jobs = std::vector<Seen*>;

  FairAdmission() { gpu_lane.place = kFirstGpu; }

  // A job ends in one round and others start in the next. An action runs as a round begins.
  void Settle() {
    for (int round = 0; round < 3; ++round) scheduler.Execute([] {});
  }

  // They arrive together.
  Jobs Submit(int64_t count, const Wish& wish) {
    Jobs jobs;
    scheduler.Execute([&] {
      while (std::ssize(jobs) < count) {
        Seen& seen = *jobs.emplace_back(&all.emplace_back());
        seen.wish = wish;
        seen.caller->key = wish.key;
        scheduler.Submit(
            std::make_unique<HeldJob>(memory, wish.device == kHost ? host_lane : gpu_lane, seen, starts),
            seen.caller);
      }
    });
    Settle();
    return jobs;
  }
  Seen& Submit(const Wish& wish) { return *Submit(1, wish)[0]; }

  void End(Seen& job) {
    job.ended = true;
    Settle();
  }

  static int64_t Running(const Jobs& jobs) { return std::ranges::count_if(jobs, &Seen::runs); }

  Jobs AllRunning() {
    Jobs jobs;
    for (Seen& seen : all) {
      if (seen.runs()) jobs.push_back(&seen);
    }
    return jobs;
  }

  // Ends the one job that runs, until none does. Returns the key and model of each.
  std::string OneByOne() {
    std::string order;
    for (Jobs running = AllRunning(); !running.empty(); running = AllRunning()) {
      EXPECT_EQ(running.size(), 1);
      order += running[0]->wish.key + running[0]->wish.model + ' ';
      End(*running[0]);
    }
    return order;
  }

  MemoryManager memory{{{"cpu", kRoom}, {"disk", 0}, {"gpu", kRoom}}};
  CallingLane<HeldJob> host_lane;
  CallingLane<HeldJob> gpu_lane;
  std::deque<Seen> all;
  int64_t starts = 0;
  Scheduler scheduler{
      memory, {.upkeep = [] { return Clock::time_point::max(); }, .now = [] { return Clock::time_point(); }}};
};

TEST_F(FairAdmission, OneUserAloneHasEverySlotAndANewcomerStillGetsItsShare) {
  const Jobs flood = Submit(100, {});
  EXPECT_EQ(Running(flood), 64);
  EXPECT_TRUE(Submit({.model = "other"}).runs());
  const Jobs second = Submit(100, {.key = "second"});
  EXPECT_EQ(Running(second), 32);
  EXPECT_TRUE(Submit({.key = "third"}).runs());
  // The first has more than its share, so it gets no slot back until the total has fallen.
  for (int i = 0; i < 34; ++i) End(*flood[i]);
  EXPECT_EQ(Running(flood), 30);
  End(*flood[34]);
  EXPECT_EQ(AllRunning().size(), 64);
}

TEST_F(FairAdmission, EveryKeyHasASlotHoweverManyThereAre) {
  Submit(64, {});
  for (int key = 0; key < 80; ++key) EXPECT_TRUE(Submit({.key = std::to_string(key)}).runs());
  EXPECT_EQ(Running(Submit(2, {.key = "last"})), 1);
}

TEST_F(FairAdmission, KeysTakeTurnsAtMemoryAndModelsWithinTheirKeysTurns) {
  Submit({.key = "a", .model = "1", .bytes = kRoom});
  Submit(4, {.key = "a", .model = "1", .bytes = kRoom});
  Submit(2, {.key = "a", .model = "2", .bytes = kRoom});
  Submit(3, {.key = "b", .model = "1", .bytes = kRoom});
  EXPECT_EQ(OneByOne(), "a1 a1 a1 b1 a2 b1 a1 b1 a2 a1 ");
}

TEST_F(FairAdmission, AJobThatWaitsForOneDevicesMemoryHoldsUpNoneOnAnother) {
  Seen& running = Submit({.device = kFirstGpu, .bytes = 60});
  const Seen& large = Submit({.device = kFirstGpu, .bytes = kRoom});
  const Seen& behind = Submit({.device = kFirstGpu, .bytes = 10});
  EXPECT_EQ(Running(Submit(50, {.bytes = 2})), 50);
  EXPECT_FALSE(behind.runs());
  End(running);
  EXPECT_TRUE(large.runs());
  EXPECT_FALSE(behind.runs());
}

TEST_F(FairAdmission, AGpusJobThatLacksTheHostsMemoryHoldsUpTheHostsJobs) {
  Seen& running = Submit({.bytes = 60});
  const Seen& large = Submit({.model = "other", .device = kFirstGpu, .host_bytes = 95});
  const Seen& behind = Submit({.bytes = 10});
  EXPECT_FALSE(behind.runs());
  EXPECT_TRUE(Submit({.steps = 1}).runs());
  End(running);
  EXPECT_TRUE(large.runs());
}

TEST_F(FairAdmission, LongJobsPassOnlyWithinWhatTheHeadLeavesOver) {
  Seen& running = Submit({.bytes = 40});
  const Seen& large = Submit({.bytes = 70});
  EXPECT_FALSE(Submit({.bytes = 31}).runs());
  EXPECT_EQ(Running(Submit(4, {.bytes = 10})), 3);
  End(running);
  EXPECT_TRUE(large.runs());
}

TEST_F(FairAdmission, BriefJobsPassWithoutEndWhileTheHeadCouldNotStartAnyway) {
  Submit({.bytes = 60});
  Submit({.bytes = 70});
  EXPECT_TRUE(Submit({.bytes = 10}).runs());
  for (int64_t i = 0; i < 3 * WaitingLine::kMostBriefPasses; ++i) {
    Seen& brief = Submit({.bytes = 25, .steps = 1});
    ASSERT_TRUE(brief.runs()) << i;
    End(brief);
  }
}

TEST_F(FairAdmission, BriefJobsThatOverlapCannotKeepTheHeadWaiting) {
  Seen& running = Submit({.bytes = 60});
  const Seen& large = Submit({.bytes = kRoom});
  Seen* last = &Submit({.bytes = 1, .steps = 1});
  End(running);
  int64_t passes = 0;
  for (; last->runs() && passes < kLong; ++passes)
    End(*std::exchange(last, &Submit({.bytes = 1, .steps = 1})));
  EXPECT_EQ(passes, WaitingLine::kMostBriefPasses);
  EXPECT_TRUE(large.runs());
}

TEST_F(FairAdmission, LongJobsThatOverlapCannotKeepItWaitingBesideOneThatNeverEnds) {
  Submit({.bytes = 40});
  Seen& running = Submit({.bytes = 20});
  const Seen& large = Submit({.bytes = 55});
  Seen* last = &Submit({.bytes = 10});
  End(running);
  int64_t passes = 0;
  for (; last->runs() && passes < kLong; ++passes) End(*std::exchange(last, &Submit({.bytes = 10})));
  EXPECT_EQ(passes, WaitingLine::kMostLastingPasses);
  EXPECT_TRUE(large.runs());
}

TEST_F(FairAdmission, KeysTakeTurnsAtPassing) {
  Submit({.bytes = 90});
  Submit({.bytes = kRoom});
  const Jobs flood = Submit(10, {.key = "a", .bytes = 10, .steps = 1});
  const Seen& other = Submit({.key = "b", .bytes = 10, .steps = 1});
  End(*flood[0]);
  if (flood[1]->runs()) End(*flood[1]);
  EXPECT_TRUE(other.runs());
}

TEST_F(FairAdmission, AHeadKeepsItsPlaceWhileItIsPreparedAgainAndLosesItWhenCancelled) {
  Seen& running = Submit({.bytes = 60});
  Seen& large = Submit({.bytes = kRoom});
  const Seen& behind = Submit({.bytes = 10});
  large.unready = Job::Admission::kPreparing;
  End(running);
  large.caller->cancelled = true;
  Settle();
  EXPECT_FALSE(behind.runs());
  large.unready = Job::Admission::kAwaitsLoad;
  Settle();
  EXPECT_EQ(large.caller->outcome.get(), ErrorCode::kCancelled);
  EXPECT_TRUE(behind.runs());
}

TEST_F(FairAdmission, ACrowdThatWaitsIsNotAskedAgainWhenOneEnds) {
  const Jobs crowd = Submit(1000, {.bytes = 10, .steps = 1});
  const auto asked = [&] {
    int64_t sum = 0;
    for (const Seen* job : crowd) sum += job->asked;
    return sum;
  };
  const int64_t before = asked();
  EXPECT_LE(before, 1000 + 5);
  Settle();
  EXPECT_EQ(asked(), before);
  for (int i = 0; i < 20; ++i) End(*crowd[i]);
  EXPECT_EQ(Running(crowd), 10);
  EXPECT_LE(asked() - before, 20 * 4);
}

class FairAdmissionStorm : public FairAdmission, public testing::WithParamInterface<uint64_t> {
 protected:
  static Wish RandomWish(Dice& dice) {
    Wish wish{.key = std::to_string(dice.Roll(0, 5) / 2),
              .model = std::to_string(dice.Roll(0, 2)),
              .device = dice.Roll(0, 4) == 0 ? kFirstGpu : kHost};
    const int64_t kind = dice.Roll(0, 59);
    wish.bytes = kind == 0 ? kRoom : dice.Roll(1, kind < 10 ? 40 : 3);
    if (kind >= 10) wish.steps = 1;
    return wish;
  }

  // Notes how many start ahead of a job that needs a whole device, once none that was ahead of it runs.
  void CountPasses(const Jobs& before) {
    for (const Seen& large : all) {
      if (large.wish.bytes != kRoom || large.refused_at < 0 || large.started || large.caller->cancelled)
        continue;
      const auto beside = [&](const Seen* job) { return job->wish.device == large.wish.device; };
      if (std::ranges::any_of(
              before, [&](const Seen* job) { return beside(job) && job->started <= large.refused_at; }))
        continue;
      for (const Seen* job : AllRunning())
        passes[&large] += beside(job) && !std::ranges::count(before, job) ? 1 : 0;
    }
  }

  std::map<const Seen*, int64_t> passes;
};

TEST_P(FairAdmissionStorm, EveryJobEndsAndALargeOneIsPassedOnlySoOften) {
  constexpr int64_t kJobs = 600;
  Dice dice(GetParam());
  for (Jobs running; !running.empty() || std::ssize(all) < kJobs; running = AllRunning()) {
    if (std::ssize(all) < kJobs && (running.empty() || dice.Roll(0, 9) < 6)) {
      const Seen& job = Submit(RandomWish(dice));
      if (!job.started && dice.Roll(0, 19) == 0) {
        job.caller->cancelled = true;
        Settle();
      }
    } else {
      // Those that last mostly go first, which leaves the brief ones as all that a large one waits for.
      const auto lasting = std::ranges::find_if(running, [](const Seen* job) { return job->wish.steps > 1; });
      End(lasting != running.end() && dice.Roll(0, 1) == 0
              ? **lasting
              : *running[dice.Roll(0, std::ssize(running) - 1) / 4]);
    }
    CountPasses(running);
  }
  for (const Seen& job : all) {
    ASSERT_EQ(job.caller->outcome.wait_for(std::chrono::seconds(0)), std::future_status::ready);
    EXPECT_EQ(job.caller->outcome.get().has_value(), job.caller->cancelled);
  }
  int64_t most = 0;
  for (const auto& [large, count] : passes) most = std::max(most, count);
  EXPECT_GT(most, 0);
  EXPECT_LE(most, WaitingLine::kMostBriefPasses);
}

INSTANTIATE_TEST_SUITE_P(, FairAdmissionStorm, testing::Range<uint64_t>(0, 6));

}  // namespace
}  // namespace ballast
