#include "core/tasks/generate/sequence.h"

#include <numeric>

#include "core/nn/step_size.h"
#include "tests/support/state_fixture.h"

namespace ballast {
namespace {

constexpr int64_t kSlidingWindow = 70;
constexpr KvSpec kFullLayer{.heads = 1, .head_size = 16};
constexpr KvSpec kSlidingLayer{.heads = 1, .head_size = 16, .window = kSlidingWindow};
constexpr RecurrentSpec kRecurrentLayer{.floats = 1024};

std::vector<TokenId> Counting(TokenId from, int64_t count, std::vector<TokenId> before = {}) {
  before.resize(before.size() + count);
  std::iota(before.end() - count, before.end(), from);
  return before;
}

// Stands in for a model. A KV cache notes each token, and a recurrent state their sum, and each step checks
// that all that it can see is what its own tokens would have left.
class Sequences : public testing::Test, public StateFixture {
 protected:
  Sequences() : StateFixture(400, 400) { cache.SetCapacity(8 * kMiB); }

  std::unique_ptr<Sequence> Begin(const std::vector<TokenId>& prompt) {
    return std::make_unique<Sequence>(Sequence::Services{memory, pool, cache},
                                      Sequence::Setup{"m", {specs, KvType::kF32}, {}, {}}, prompt,
                                      std::ssize(prompt) + 100);
  }

  // Returns how many tokens the cache spared it.
  int64_t Prefill(const std::vector<TokenId>& prompt) {
    const auto sequence = Begin(prompt);
    while (sequence->pending() > 0) Step(*sequence);
    return sequence->cached_tokens();
  }

  Batch Compute(Sequence& sequence) {
    sequence.Reuse();
    Batch batch;
    EXPECT_TRUE(sequence.Join(std::min(sequence.pending(), kStepTokens), batch));
    for (int64_t layer = 0; layer < std::ssize(specs); ++layer) {
      if (const auto* kv = std::get_if<KvSpec>(&specs[layer])) {
        Attend(sequence.tokens(), batch.segments[0], layer, kv->window);
      } else {
        Recur(sequence.tokens(), batch.segments[0], layer);
      }
    }
    return batch;
  }

  void Step(Sequence& sequence) {
    Compute(sequence);
    sequence.EndStep();
  }

  static void Attend(std::span<const TokenId> tokens, const Segment& segment, int64_t layer, int64_t window) {
    SequenceState& state = *segment.state;
    const int64_t start = state.size() - segment.count;
    for (int64_t at = window == 0 ? 0 : std::max<int64_t>(start + 1 - window, 0); at < state.size(); ++at) {
      state.Update(layer, at / kBlockTokens, at / kBlockTokens + 1, staging.data(), [&](int64_t, auto slabs) {
        int64_t& noted = reinterpret_cast<int64_t*>(slabs[0])[at % kBlockTokens];
        if (at >= start) noted = tokens[at] + layer;
        if (!state.damaged()) {
          ASSERT_EQ(noted, tokens[at] + layer) << at;
        }
      });
    }
  }

  static void Recur(std::span<const TokenId> tokens, const Segment& segment, int64_t layer) {
    const int64_t start = segment.state->size() - segment.count;
    segment.state->Update(layer, 0, 1, staging.data(), [&](int64_t, auto slabs) {
      int64_t& sum = *reinterpret_cast<int64_t*>(slabs[0]);
      ASSERT_EQ(sum, std::accumulate(tokens.begin(), tokens.begin() + start, int64_t{0}));
      segment.Traverse(
          layer,
          [&](int64_t row, int64_t count) {
            for (const TokenId token : tokens.subspan(start + row, count)) sum += token;
          },
          [&](const StateBlock& copy, int64_t slab) {
            std::memcpy(copy.slab(slab).data(), &sum, sizeof(sum));
          });
    });
  }

  std::vector<StateSpec> specs = {kSlidingLayer, kSlidingLayer, kFullLayer};
};

TEST_F(Sequences, ASlidingLayerKeepsOnlyItsWindowBesideAFullOne) {
  cache.SetCapacity(0);
  const auto sequence = Begin(Counting(0, 2000));
  while (sequence->pending() > 0) Step(*sequence);

  // The next token sees 1931 on, which are in blocks 60 to 62. A slab is 4 KiB.
  const SequenceState& state = sequence->state();
  EXPECT_EQ(state.bytes_on(kHost), 3 * state.layout().GroupOf(0).shape.block_charge() +
                                       63 * state.layout().GroupOf(2).shape.block_charge());
  EXPECT_EQ(memory.Snapshot().ledger.of(Purpose::kState).used(), state.bytes_on(kHost));
  EXPECT_LE(memory.Snapshot().ledger.of(Purpose::kState).peak, state.layout().PeakBytes(2000, kStepTokens));
}

TEST_F(Sequences, ASharedPromptIsReusedAfterItsWindowHasMovedOn) {
  for (const std::vector<StateSpec>& layers : {specs, {kSlidingLayer}, {kFullLayer}}) {
    specs = layers;
    cache.Clear();
    const std::vector<TokenId> shared = Counting(0, 1000);
    EXPECT_EQ(Prefill(Counting(5000, 600, shared)), 0);
    EXPECT_EQ(Prefill(Counting(7000, 600, shared)), 992);
    // One that began from the cache leaves its own blocks there too.
    EXPECT_EQ(Prefill(Counting(7000, 600, shared)), 1568);
  }
}

TEST_F(Sequences, AHitIsTheLongestThatEveryGroupCanServe) {
  specs = {kRecurrentLayer, kFullLayer, kSlidingLayer, RecurrentSpec{.floats = 2048}};
  cache.SetCapacity(64 * kMiB);
  // With 64 snapshots for 187 blocks, each fourth block has one, and the early ones no more.
  Prefill(Counting(0, 6000));
  EXPECT_EQ(Prefill(Counting(9000, 50, Counting(0, 11 * kBlockTokens))), 8 * kBlockTokens);
  EXPECT_EQ(Prefill(Counting(0, 6000)), 187 * kBlockTokens);
}

TEST_F(Sequences, ACacheThatIsTooSmallKeepsAPromptsBeginningInEveryGroup) {
  const StateLayout mixed(specs, KvType::kF32);
  cache.SetCapacity(10 * (ActivationCache::BlockBytes(mixed.GroupOf(0).shape) +
                          ActivationCache::BlockBytes(mixed.GroupOf(2).shape)));
  Prefill(Counting(0, 2000));
  EXPECT_EQ(Prefill(Counting(0, 2000)), 10 * kBlockTokens);
}

TEST_F(Sequences, TheLastTokenIsRunEvenIfTheCacheHasIt) {
  Prefill(Counting(0, 3 * kBlockTokens));
  EXPECT_EQ(Prefill(Counting(0, 3 * kBlockTokens)), 2 * kBlockTokens);
}

TEST_F(Sequences, OneThatIsBehindCatchesUpFromAnotherThatIsRunning) {
  const auto ahead = Begin(Counting(0, 1500));
  const auto behind = Begin(Counting(0, 1500));
  Step(*behind);
  for (int i = 0; i < 3; ++i) Step(*ahead);
  Step(*behind);
  EXPECT_EQ(behind->state().size(), 5 * kStepTokens);
  EXPECT_EQ(behind->cached_tokens(), 3 * kStepTokens);
}

TEST_F(Sequences, HybridsThatRunTheSamePromptShareTheWork) {
  specs = {RecurrentSpec{.floats = 16384}, kFullLayer};
  const StateLayout mixed(specs, KvType::kF32);
  // It has room for the prompt's blocks, and for more snapshots than the two that are planned at its end.
  cache.SetCapacity(28 * ActivationCache::BlockBytes(mixed.GroupOf(1).shape) +
                    4 * ActivationCache::BlockBytes(mixed.GroupOf(0).shape));
  const auto first = Begin(Counting(0, 900));
  const auto second = Begin(Counting(0, 900));
  Step(*first);
  Step(*second);
  EXPECT_EQ(second->cached_tokens(), kStepTokens);
  Step(*first);
  EXPECT_EQ(first->cached_tokens(), kStepTokens);
}

TEST_F(Sequences, AHybridWhosePromptOutgrowsTheCacheKeepsASnapshotWithinTheBlocksThatFit) {
  specs = {kRecurrentLayer, kFullLayer};
  const StateLayout mixed(specs, KvType::kF32);
  cache.SetCapacity(ActivationCache::BlockBytes(mixed.GroupOf(0).shape) +
                    11 * ActivationCache::BlockBytes(mixed.GroupOf(1).shape));
  Prefill(Counting(0, 2000));
  EXPECT_EQ(Prefill(Counting(0, 2000)), 11 * kBlockTokens);
}

TEST_F(Sequences, AConversationGoesOnFromItsWindowAlone) {
  cache.SetCapacity(0);
  const auto first = Begin(Counting(0, 700));
  while (first->pending() > 0) Step(*first);
  const auto second = Begin(Counting(0, 900));
  second->Resume(first->TakeState());
  EXPECT_EQ(second->pending(), 200);
  Step(*second);
  EXPECT_EQ(second->cached_tokens(), 700);
}

TEST_F(Sequences, AStepThatIsTriedAgainKeepsAKvCacheButNotARecurrentState) {
  cache.SetCapacity(0);
  for (const bool recurrent : {false, true}) {
    if (recurrent) specs.emplace_back(kRecurrentLayer);
    const auto sequence = Begin(Counting(0, 600));
    Step(*sequence);
    Compute(*sequence);
    EXPECT_EQ(sequence->Rewind(), kStepTokens);
    EXPECT_EQ(sequence->pending(), recurrent ? 600 : 600 - kStepTokens);
    while (sequence->pending() > 0) Step(*sequence);
  }
}

TEST_F(Sequences, SpilledStateGoesOnAndStartsOverIfItIsDamaged) {
  cache.SetCapacity(0);
  const auto sequence = Begin(Counting(0, 900));
  Step(*sequence);
  while (pool.Reclaim(1, kHost)) {
  }
  ASSERT_EQ(sequence->state().bytes_on(kHost), 0);
  Step(*sequence);
  EXPECT_EQ(sequence->pending(), 900 - 2 * kStepTokens);

  for (const auto& file : std::filesystem::directory_iterator(folder.path()))
    std::filesystem::resize_file(file, 1);
  Step(*sequence);
  EXPECT_EQ(sequence->pending(), 900);
  while (sequence->pending() > 0) Step(*sequence);
}

TEST_F(Sequences, OnlyTheAcceptedPartOfADraftIsKeptOrCached) {
  const auto sequence = Begin(Counting(0, 60));
  Batch batch;
  ASSERT_TRUE(sequence->Join(60, batch));
  ASSERT_EQ(sequence->MakeRoomForDraft(10), 10);
  sequence->JoinDraft(Counting(60, 10), batch);
  for (int64_t layer = 0; layer < 3; ++layer)
    Attend(sequence->TokensWithDraft(10), batch.segments[0], layer, 0);
  sequence->EndStep(/*accepted=*/2);
  EXPECT_THAT(sequence->tokens(), testing::ElementsAreArray(Counting(0, 62)));
  EXPECT_EQ(sequence->state().table(0).size(), 2);
  EXPECT_EQ(Prefill(Counting(0, 70)), kBlockTokens);
}

TEST_F(Sequences, ADraftModelsStateIsDroppedBeforeAnotherIsSpilled) {
  cache.SetCapacity(0);
  Sequence draft({memory, pool, cache}, {.model = "d", .layout = {specs, KvType::kF32}, .expendable = true},
                 Counting(0, 100), 200);
  Step(draft);
  const auto answer = Begin(Counting(0, 100));
  Step(*answer);
  EXPECT_TRUE(pool.Reclaim(1, kHost));
  EXPECT_EQ(draft.state().size(), 0);
  EXPECT_FALSE(answer->state().spilled());
  EXPECT_EQ(pool.preemptions(), 0);
}

}  // namespace
}  // namespace ballast
