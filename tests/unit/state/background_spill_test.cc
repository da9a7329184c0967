#include <atomic>
#include <numeric>
#include <thread>

#include "tests/support/state_fixture.h"

namespace ballast {
namespace {

// Its disk takes nothing until it is released.
class SlowDisk : public testing::Test, public StateFixture {
 protected:
  static constexpr int64_t kBlocksPerMiB = kMiB / kBlock;

  SlowDisk()
      : StateFixture(15 * kBlocksPerMiB, 20 * kBlocksPerMiB, [](int /*descriptor*/) {
          if (!reached_.exchange(true)) reached_.notify_all();
          released_.wait(false);
          return 0;
        }) {}

  void SetUp() override { reached_ = released_ = false; }
  void TearDown() override { Release(); }

  static void AwaitFlush() { reached_.wait(false); }
  static void Release() {
    released_ = true;
    released_.notify_all();
  }

  // The cache's capacity is 0, so it starts to leave. Returns its marks.
  std::vector<int64_t> Park(int64_t blocks) {
    std::vector<int64_t> marks(blocks);
    std::iota(marks.begin(), marks.end(), 1);
    SequenceState state(layout);
    for (const int64_t mark : marks) {
      state.AddBlock(0, NewBlock());
      state.Extend(kBlockTokens);
      Write(state, mark - 1, mark);
    }
    first_block = state.table(0)[0];
    states.Put(name, {}, std::move(state));
    return marks;
  }

  const ConversationName name{"m", "a"};
  std::weak_ptr<StateBlock> first_block;
  // The flusher ends after the members of this class.
  static inline std::atomic<bool> reached_;
  static inline std::atomic<bool> released_;
};

TEST_F(SlowDisk, AConversationThatIsHalfWrittenIsTakenBackAtOnce) {
  const std::vector<int64_t> marks = Park(14 * kBlocksPerMiB);
  AwaitFlush();
  states.Tend();
  EXPECT_TRUE(states.IsLeaving(name));
  SequenceState state = states.Take(name, {}).value();
  EXPECT_FALSE(state.spilled());
  EXPECT_EQ(Marks(state), marks);
  EXPECT_EQ(memory.Snapshot(kDisk).committed_total(), 0);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(SlowDisk, MemoryThatIsWantedIsFreedBeforeItIsGranted) {
  const std::vector<int64_t> marks = Park(14 * kBlocksPerMiB);
  AwaitFlush();
  const Commitment wanted = memory.Commit(Lifetime::kRequest, 14 * kMiB);
  EXPECT_LT(memory.Snapshot().ledger.total().used(), kMiB);
  SequenceState state = states.Take(name, {}).value();
  EXPECT_EQ(Marks(state), marks);
}

TEST_F(SlowDisk, AConversationThatIsBeingWrittenGivesUpTheDisk) {
  Park(14 * kBlocksPerMiB);
  AwaitFlush();
  const Commitment wanted = memory.Commit(Lifetime::kStanding, 20 * kMiB, kDisk);
  EXPECT_EQ(states.PlaceOf(name), StatePlace::kNowhere);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(SlowDisk, AWriterWaitsOnlyAtTheBoundOnUnwrittenPages) {
  const std::unique_ptr<SpillFile> file = spills.Create(17 * kMiB);
  const std::vector<std::byte> piece(kMiB, std::byte{1});
  for (int64_t i = 0; i < 15; ++i) ASSERT_TRUE(file->Write(i * kMiB, piece));
  AwaitFlush();
  const std::jthread writer([&] {
    file->Write(15 * kMiB, piece);
    EXPECT_TRUE(released_);
  });
  // Its bytes are there before it waits.
  for (std::vector<std::byte> read(kMiB); read != piece;) file->Read(15 * kMiB, read);
  Release();
}

TEST_F(SlowDisk, ABlockThatAStepSharesMovesAfterThatStep) {
  Park(2);
  const BlockPtr shared = first_block.lock();
  shared->AddPins(1);
  copied.acquire();
  states.Tend();
  EXPECT_TRUE(shared->resident());
  shared->AddPins(-1);
  states.Tend();
  EXPECT_EQ(states.PlaceOf(name), StatePlace::kOnDisk);
  EXPECT_FALSE(states.IsLeaving(name));
}

TEST_F(SlowDisk, AConversationIsFetchedBackUnlessItsMemoryIsWanted) {
  for (const bool wanted : {false, true}) {
    const std::vector<int64_t> marks = Park(4);
    AwaitSpills();
    StatePool::Member member(pool, layout, 4 * kBlock, 4 * kBlock);
    member.state = states.Take(name, {}).value();
    ASSERT_TRUE(member.state.spilled());
    const bool at_once = member.Fetch();
    if (wanted) memory.Commit(Lifetime::kRequest, 15 * kMiB);
    while (!member.Fetch()) copied.acquire();
    EXPECT_EQ(member.state.spilled(), wanted);
    EXPECT_FALSE(at_once);
    EXPECT_EQ(Marks(member.state), marks);
  }
}

}  // namespace
}  // namespace ballast
