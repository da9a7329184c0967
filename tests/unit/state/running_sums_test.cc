#include <map>
#include <random>
#include <string>

#include "tests/support/state_fixture.h"

namespace ballast {
namespace {

// Sequences, conversations and the prefix cache share blocks at random, with too little memory and disk.
class CacheStorm : public testing::TestWithParam<int>, public StateFixture {
 protected:
  using Seen = std::weak_ptr<StateBlock>;  // It must not count as a holder.
  struct Parked {
    std::vector<Seen> blocks;
    int64_t bookkeeping = 0;
  };

  static constexpr int kIds = 24;

  CacheStorm() : StateFixture(32, 12), random_(GetParam()) {
    cache.SetCapacity(16 * kBlock);
    states.SetCapacity(12 * kBlock);
  }

  int Below(int count) { return static_cast<int>(random_() % count); }
  static Digest KeyOf(int id) { return Digest().WithNumbers(id); }
  static ConversationName NameOf(int id) { return {"m", std::to_string(id)}; }
  static CacheOwner OwnerOf(int id) { return {KeyOf(id % 2), KeyOf(id % 3)}; }

  // It has blocks from the cache, and new ones that it leaves there.
  SequenceState NewState() {
    SequenceState state(layout);
    for (int id = Below(kIds), left = 1 + Below(3); left > 0; --left, ++id) {
      BlockPtr block = cache.FindBlock(KeyOf(id));
      if (!block) {
        block = NewBlock();
        const SnapshotUse use = Below(3) == 0 ? SnapshotUse::kGuess : SnapshotUse::kExpected;
        cache.AddSnapshot(KeyOf(id), OwnerOf(id), block, use, ActivationCache::Entry::kMayEvict);
        cached_[id] = block;
      }
      state.AddBlock(0, std::move(block));
    }
    return state;
  }

  void Park(int id, SequenceState state) {
    Parked& parked = parked_[id] = {.bookkeeping = 2 * kKiB + state.bookkeeping_bytes()};
    for (const BlockPtr& block : state.blocks()) parked.blocks.emplace_back(block);
    states.Put(NameOf(id), OwnerOf(id), std::move(state));
  }

  void Act() {
    const int id = Below(kIds);
    const std::vector<std::function<void()>> actions = {
        [&] { Park(id, NewState()); },
        [&] { Park(id, NewState()); },
        [&] { Park(id, NewState()); },
        [&] { running_[id % 2] = NewState(); },
        [&] { running_[id % 2] = {}; },
        [&] { running_[id % 2] = states.Take(NameOf(id), OwnerOf(id)).value_or(SequenceState()); },
        [&] { cache.DemoteSnapshot(KeyOf(id)); },
        [&] { cache.KeepSnapshot(KeyOf(id), SnapshotUse::kExpected); },
        [&] { memory.TryCommit(Lifetime::kRequest, id * kBlock, /*displace=*/true); },
        [&] { memory.TryCommit(Lifetime::kRequest, id / 4 * kBlock, /*displace=*/true, kDisk); },
        [&] { states.SetCapacity(id * kBlock); },
        [&] { Forget(OwnerOf(id)); }};
    actions[Below(static_cast<int>(actions.size()))]();
  }

  void Forget(const CacheOwner& kept) {
    cache.DropModel(kept.name, kept.weights);
    states.DropModel(kept.name, kept.weights);
    for (int id = 0; id < kIds; ++id) {
      if (OwnerOf(id).name != kept.name || OwnerOf(id) == kept) continue;
      EXPECT_FALSE(cache.HasResult(KeyOf(id)));
      EXPECT_EQ(states.PlaceOf(NameOf(id)), StatePlace::kNowhere);
    }
  }

  int64_t RecountPrefixes() const {
    int64_t bytes = 0;
    for (const auto& [id, block] : cached_) {
      if (!cache.HasResult(KeyOf(id))) continue;  // FindBlock() would tell the cache that it has lent it.
      bytes += ActivationCache::BlockBytes(kShape) - (block.use_count() == 1 ? 0 : kBlock);
      EXPECT_TRUE(block.lock()->resident());
    }
    return bytes;
  }

  int64_t RecountConversations(DeviceId device) const {
    int64_t bytes = 0;
    for (const auto& [id, parked] : parked_) {
      if (states.PlaceOf(NameOf(id)) == StatePlace::kNowhere) continue;
      bytes += device == kHost ? parked.bookkeeping : 0;
      for (const Seen& block : parked.blocks) bytes += block.lock()->place() == device ? kBlock : 0;
    }
    return bytes;
  }

 private:
  std::mt19937 random_;
  std::map<int, Seen> cached_;
  std::map<int, Parked> parked_;
  std::map<int, SequenceState> running_;
};

TEST_P(CacheStorm, TheRunningSumsEqualARecount) {
  int64_t most_on_disk = 0;
  for (int round = 0; round < 600; ++round) {
    Act();
    AwaitSpills();
    ASSERT_EQ(cache.Reclaimable(kHost), RecountPrefixes()) << round;
    ASSERT_EQ(states.Reclaimable(kHost), RecountConversations(kHost)) << round;
    ASSERT_EQ(states.stats().bytes, RecountConversations(kHost)) << round;
    ASSERT_EQ(states.Reclaimable(kDisk), RecountConversations(kDisk)) << round;
    most_on_disk = std::max(most_on_disk, memory.Snapshot(kDisk).committed_total());
  }
  EXPECT_EQ(most_on_disk, 12 * kBlock);
}

INSTANTIATE_TEST_SUITE_P(Seeds, CacheStorm, testing::Values(1, 2, 3));

}  // namespace
}  // namespace ballast
