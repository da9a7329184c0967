// Seeded storms of sequences through the real scheduler, pool, caches and pager, beside threads that charge
// as the transports and the loader do.

#include <fcntl.h>

#include <numeric>
#include <thread>

#include "core/memory/allowances.h"
#include "core/scheduler/scheduler.h"
#include "core/weights/paged_weights.h"
#include "tests/support/awaited_caller.h"
#include "tests/support/calling_lane.h"
#include "tests/support/state_fixture.h"

namespace ballast {
namespace {

constexpr int64_t kWeightPages = 12;

// Makes a block at each step, and at the end checks that it has them all.
class GrowingJob final : public Job {
 public:
  GrowingJob(StateFixture& parts, CallingLane<GrowingJob>& lane, int64_t number, int64_t blocks)
      : parts_(parts), lane_(lane), number_(number), blocks_(blocks) {}
  ~GrowingJob() override {
    if (member_) lane_.Leave(*this);
  }

  Admission Start(bool its_turn) override {
    if (!its_turn) return Admission::kNeedsRoom;
    Reservation own = parts_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, 4 * kKiB);
    // It expects to be short, as a long answer does, which is what makes preemption necessary.
    auto member = std::make_unique<StatePool::Member>(parts_.pool, StateFixture::layout,
                                                      blocks_ * StateFixture::kBlock, StateFixture::kBlock);
    if (!parts_.pool.Sustainable(nullptr)) return Admission::kNeedsRoom;
    own_ = std::move(own);
    member_ = std::move(member);
    lane_.Enter(*this);
    return Admission::kStarted;
  }

  Progress Advance() override {
    SequenceState& state = member_->state;
    if (state.size() < blocks_ * kBlockTokens) return Progress::kWantsStep;
    std::vector<int64_t> expected(blocks_);
    std::iota(expected.begin(), expected.end(), 1000 * number_);
    EXPECT_EQ(StateFixture::Marks(state), expected);
    if (number_ % 2 == 0)
      parts_.cache.AddBlock(Digest().WithNumbers(number_), std::nullopt, {}, state.table(0)[0],
                            ActivationCache::Entry::kMayEvict);
    if (number_ % 3 == 0)
      parts_.states.Put({"m", std::to_string(number_)}, {},
                        std::exchange(state, SequenceState(StateFixture::layout)));
    return Progress::kDone;
  }

  Lane* lane() override { return &lane_; }

  bool Step() {
    if (!member_->Grow(kBlockTokens)) return false;
    member_->Restore();
    const int64_t index = member_->state.size() / kBlockTokens;
    member_->state.Extend(kBlockTokens);
    StateFixture::Write(member_->state, index, 1000 * number_ + index);
    return true;
  }

 private:
  StateFixture& parts_;
  CallingLane<GrowingJob>& lane_;
  const int64_t number_;
  const int64_t blocks_;
  Reservation own_;
  std::unique_ptr<StatePool::Member> member_;
};

void ReadWeights(PagedWeights& weights, MemoryManager& memory, int64_t page) {
  const PagedWeights::Pass pass(weights, true);
  const auto pin = weights.PinSlice(0, page * kPageBytes, 2 * kPageBytes);
  // The rest of the window, which evicts all that can be.
  const Reservation activations =
      memory.Charge(Purpose::kActivations, Allowances::kWindowBytes - 2 * kPageBytes);
  std::array<uint64_t, 1> entry{};  // The kernel's word on whether the page is mapped.
  const Descriptor map(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  if (pread(map.get(), entry.data(), 8,
            reinterpret_cast<intptr_t>(pin->data()) / sysconf(_SC_PAGESIZE) * 8) == 8) {
    EXPECT_NE(entry[0] >> 63, 0) << "a pinned page was evicted";
  }
  EXPECT_GE(weights.ResidentBytes(), 2 * kPageBytes);
  EXPECT_EQ(pin->data()[kPageBytes], static_cast<std::byte>(page + 1));
}

void Storm(uint64_t seed, const Path& weight_file, int64_t& preemptions) {
  Dice dice(seed);
  const int64_t memory_blocks = dice.Roll(0, 1) == 0 ? dice.Roll(8, 20) : dice.Roll(70, 90);
  const int64_t disk_blocks = dice.Roll(0, 2) * 10;
  StateFixture parts(Allowances::kWindowBytes / StateFixture::kBlock + 2 + memory_blocks, disk_blocks);
  MemoryManager& memory = parts.memory;
  parts.cache.SetCapacity(4 * StateFixture::kBlock);
  parts.states.SetCapacity(6 * StateFixture::kBlock);
  {
    Pager pager(memory, PageCache::kKeep);
    PagedWeights weights(pager, "m", {{std::make_shared<File>(weight_file), 0, kWeightPages * kPageBytes}}, 0,
                         0);
    const Commitment transport = memory.Commit(Lifetime::kStanding, StateFixture::kBlock);
    int64_t steps = 0;
    const auto step = [&](const std::vector<GrowingJob*>& jobs) {
      if (++steps % 8 == 0) ReadWeights(weights, memory, steps / 8 % (kWeightPages - 1));
      return std::ranges::count_if(jobs, &GrowingJob::Step) > 0;
    };
    std::array<CallingLane<GrowingJob>, 3> lanes;
    for (auto& lane : lanes) lane.work = step;
    Scheduler scheduler(memory, {.upkeep = [&] {
                          parts.states.Tend();
                          return Clock::now() + std::chrono::milliseconds(1);
                        }});
    const std::jthread others([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        memory.Charge(Purpose::kRequests, transport.bytes());
        try {
          memory.Reserve(Purpose::kMetadata, Lifetime::kModel, StateFixture::kBlock);
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::kNoRoom);
        }
        scheduler.Execute([] {});
      }
    });

    std::vector<std::shared_ptr<AwaitedCaller>> callers;
    for (int64_t number = 0; number < 24; ++number) {
      const int64_t blocks = dice.Roll(1, std::min<int64_t>(memory_blocks + disk_blocks, 30));
      scheduler.Submit(std::make_unique<GrowingJob>(parts, lanes[number % 3], number, blocks),
                       callers.emplace_back(std::make_shared<AwaitedCaller>()));
    }
    for (const auto& caller : callers) {
      ASSERT_EQ(caller->outcome.wait_for(std::chrono::minutes(2)), std::future_status::ready)
          << "an admitted job never finished";
      if (const std::optional<ErrorCode> error = caller->outcome.get()) {
        EXPECT_TRUE(error == ErrorCode::kCancelled && caller->cancelled);
      }
      if (dice.Roll(0, 4) == 0) callers[dice.Roll(0, 23)]->cancelled = true;
    }
  }
  parts.cache.Clear();
  parts.states.DropModel({});
  for (const DeviceMemory& device : memory.SnapshotAll()) {
    EXPECT_LE(device.ledger.total().peak, device.budget.bytes);
    EXPECT_EQ(device.ledger.total().used(), 0);
    EXPECT_EQ(device.committed_total(), 0);
    for (const Account& account : device.ledger.accounts()) EXPECT_EQ(account.used(), 0);
  }
  EXPECT_TRUE(std::filesystem::is_empty(parts.folder.path()));
  preemptions += parts.pool.preemptions();
}

TEST(Invariants, NeverOverBudgetNoPinnedPageEvictedEveryChargeReturnedEveryJobFinished) {
  const Scratch folder;
  const Path weights = folder.Write("weights", NumberedPages(kWeightPages));
  int64_t preemptions = 0;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Storm(seed, weights, preemptions);
  }
  EXPECT_GT(preemptions, 100);
}

}  // namespace
}  // namespace ballast
