#include "tests/support/state_fixture.h"

namespace ballast {
namespace {

using Entry = ActivationCache::Entry;
using testing::ElementsAre;

Digest Key(char name) { return Digest().WithNumbers(name); }

class Caching : public testing::Test, public StateFixture {
 protected:
  Caching() : StateFixture(20, 4) { cache.SetCapacity(4 * ActivationCache::BlockBytes(kShape)); }

  // Each letter is a block that follows the one before.
  void AddChain(std::string_view names, Entry entry = Entry::kMayEvict) {
    std::optional<Digest> parent;
    for (const char name : names)
      cache.AddBlock(Key(name), std::exchange(parent, Key(name)), owner, NewBlock(), entry);
  }

  std::string Cached() const {
    std::string names;
    for (char name = 'a'; name <= 'z'; ++name) {
      if (cache.FindBlock(Key(name)) || cache.HasResult(Key(name))) names += name;
    }
    return names;
  }

  void Park(const std::string& id, int64_t blocks) {
    SequenceState state(layout);
    for (int64_t i = 0; i < blocks; ++i) {
      state.AddBlock(0, NewBlock());
      state.Extend(kBlockTokens);
      Write(state, i, i + 1);
    }
    states.Put({"m", id}, owner, std::move(state));
    AwaitSpills();
  }

  std::vector<StatePlace> Places(std::string_view ids) const {
    std::vector<StatePlace> places;
    for (const char id : ids) places.push_back(states.PlaceOf({"m", {id}}));
    return places;
  }

  CacheOwner owner{Key('m'), Key('w')};
};

TEST_F(Caching, TheLeastRecentlyUsedLeavesFirstAndAChainFromItsEnd) {
  AddChain("ab");
  AddChain("cd");
  AddChain("e");
  EXPECT_EQ(Cached(), "acde");
  cache.Touch(Key('a'));
  AddChain("fg");
  EXPECT_EQ(Cached(), "aefg");
  EXPECT_EQ(cache.stats(CacheKind::kPrefix).evictions, 3);
  EXPECT_EQ(memory.Snapshot().ledger.of(Purpose::kCache).used(), cache.stats(CacheKind::kPrefix).bytes);
}

TEST_F(Caching, ResultsAndPrefixesShareOneOrder) {
  const std::vector<float> values(kBlock / 4);
  cache.AddResult(Key('r'), owner, {}, values, Entry::kMayEvict);
  AddChain("abc");
  EXPECT_NE(cache.FindResult(Key('r')), nullptr);
  AddChain("d");
  EXPECT_EQ(Cached(), "abdr");
}

TEST_F(Caching, WhatIsTooLargeIsSkippedAndFlushesNothing) {
  AddChain("ab");
  cache.AddResult(Key('r'), owner, {}, std::vector<float>(5 * kBlock / 4), Entry::kMayEvict);
  AddChain("stuvw", Entry::kOnlyIfRoom);
  EXPECT_EQ(Cached(), "abst");
}

TEST_F(Caching, ItGivesWayToACommitmentAndToNewWeights) {
  AddChain("abcd");
  memory.Commit(Lifetime::kRequest, 18 * kBlock);
  EXPECT_EQ(Cached(), "ab");
  cache.DropModel(owner.name, owner.weights);
  EXPECT_EQ(Cached(), "ab");
  cache.DropModel(owner.name, Key('x'));
  EXPECT_EQ(memory.Snapshot().ledger.total().used(), 0);
}

TEST_F(Caching, ConversationsSpillInLruOrderAndThenAreDropped) {
  using enum StatePlace;
  states.SetCapacity(5 * kBlock);
  for (const char* id : {"a", "b", "c"}) Park(id, 2);
  EXPECT_THAT(Places("abc"), ElementsAre(kOnDisk, kInMemory, kInMemory));
  Park("b", 2);
  Park("d", 2);
  Park("e", 2);
  EXPECT_THAT(Places("abcde"), ElementsAre(kNowhere, kOnDisk, kOnDisk, kInMemory, kInMemory));
  Park("f", 9);  // Too large for memory and for the disk.
  EXPECT_THAT(Places("bcdef"), ElementsAre(kOnDisk, kOnDisk, kInMemory, kInMemory, kNowhere));

  SequenceState spilled = states.Take({"m", "c"}, owner).value();
  EXPECT_THAT(Marks(spilled), ElementsAre(1, 2));
  EXPECT_FALSE(states.Take({"m", "d"}, {owner.name, Key('x')}));
}

TEST_F(Caching, NoBlockMovesDuringAStepThoughAConversationSharesIt) {
  StatePool::Member running(pool, layout, kBlock, kBlock);
  ASSERT_TRUE(running.Grow(kBlockTokens));
  states.SetCapacity(5 * kBlock);
  states.Put({"m", "a"}, owner, running.state);
  running.state.table(0)[0]->AddPins(1);
  EXPECT_FALSE(memory.TryCommit(Lifetime::kRequest, 20 * kBlock, true));
  EXPECT_FALSE(running.state.spilled());
}

TEST_F(Caching, AnyDamageToASpilledBlockIsNoticed) {
  const std::vector<std::function<void(const Path&)>> damages = {
      [](const Path& file) { std::fstream(file).seekp(kBlock - 1).put('x'); },
      [](const Path& file) { std::filesystem::resize_file(file, kBlock - 1); },
      [](const Path& file) { std::filesystem::remove(file); }};
  for (const auto& damage : damages) {
    Park("a", 1);
    SequenceState state = states.Take({"m", "a"}, owner).value();
    Marks(state);
    EXPECT_FALSE(state.damaged());
    damage(*std::filesystem::directory_iterator(folder.path()));
    Marks(state);
    EXPECT_TRUE(state.damaged());
  }
}

}  // namespace
}  // namespace ballast
