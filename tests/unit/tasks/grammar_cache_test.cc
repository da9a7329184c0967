#include "core/tasks/grammar_cache.h"

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "core/grammar/masks/token_masks.h"
#include "core/memory/heap/heap_meter.h"
#include "core/memory/heap/heap_tally.h"
#include "tests/support/job_fixture.h"

namespace ballast {
namespace {

class GrammarCacheTest : public JobFixture {
 protected:
  using Hold = GrammarCache::Hold;

  static constexpr const char* kWords = R"ebnf(root ::= "w1" (" w" [2-9])*)ebnf";

  // It has that many rules, each of which refers to the next.
  static std::string Chain(int rules) {
    std::string ebnf = "root ::= r0\n";
    for (int i = 0; i < rules; ++i) ebnf += Format("r{} ::= \"w{}\" r{} | [a-z]{{2,9}}\n", i, i, i + 1);
    return ebnf + Format("r{} ::= \"w\"\n", rules);
  }

  std::unique_ptr<Hold> Compiled(GrammarCache& in, const std::string& ebnf, std::string_view owner = "") {
    auto hold = std::make_unique<Hold>(in, model, owner, ebnf);
    Finish(in);
    return hold;
  }

  void Finish(GrammarCache& in) {
    for (in.Collect(); in.busy(); in.Collect()) prepared.acquire();
  }

  bool IsCached(const std::string& ebnf, std::string_view owner = "") {
    const bool ready = Hold(grammars, model, owner, ebnf).ready();
    Finish(grammars);
    return ready;
  }

  int64_t Charged() const { return memory.Snapshot().ledger.total().used() - before; }

  const std::function<void()> wake = [this] { prepared.release(); };
  const Lease model = Open("generator");
  const int64_t before = memory.Snapshot().ledger.total().used();
};

TEST_F(GrammarCacheTest, CompilesOnceForEachOwner) {
  const Hold first(grammars, model, "a", kWords);
  const std::unique_ptr<Hold> second = Compiled(grammars, kWords, "a");
  EXPECT_EQ(&first.grammar(), &second->grammar());
  EXPECT_EQ(Charged(), first.bytes());
  EXPECT_FALSE(IsCached(kWords, "b"));
  EXPECT_EQ(&Compiled(grammars, kWords, "b")->grammar().vocabulary, &first.grammar().vocabulary);
}

TEST_F(GrammarCacheTest, GivesUpOnlyWhatIsNotHeldAndTheOldestFirst) {
  std::unique_ptr<Hold> held = Compiled(grammars, Chain(1));
  Compiled(grammars, Chain(2));
  Compiled(grammars, Chain(3));
  EXPECT_EQ(grammars.Reclaimable(kHost), Charged() - held->bytes());
  LeaveOnly(-1);
  EXPECT_TRUE(IsCached(Chain(3)));
  EXPECT_FALSE(IsCached(Chain(2)));

  grammars.DropUnusedSince(Clock::time_point::max());
  EXPECT_EQ(Charged(), held->bytes());
  held = nullptr;
  EXPECT_EQ(memory.Snapshot().committed_for(Lifetime::kRequest), 0);
  grammars.DropModel(model->identity().name, model->identity().weights);
  EXPECT_TRUE(IsCached(Chain(1)));
  grammars.DropModel(model->identity().name, std::nullopt);
  EXPECT_EQ(Charged(), 0);
}

TEST_F(GrammarCacheTest, RefusesWhatXGrammarWouldIgnoreAndRemembersThat) {
  const std::string lookahead = R"ebnf(root ::= Regex("(?=w1)w[0-9]"))ebnf";
  EXPECT_THAT([&] { Compiled(grammars, lookahead)->grammar(); },
              FailsWith(ErrorCode::kInvalidArgument, "Lookahead"));
  EXPECT_TRUE(IsCached(lookahead));
}

TEST_F(GrammarCacheTest, AHoldThatComesAfterTheLastHasGoneGetsItsGrammar) {
  std::optional<Hold> hold(std::in_place, grammars, model, "", Chain(30));
  hold.reset();
  EXPECT_NO_THROW(Compiled(grammars, Chain(30))->grammar());
}

// These need the heap's hooks.
class MeteredGrammarTest : public GrammarCacheTest {
 protected:
  void SetUp() override {
    if (!HeapIsMetered()) GTEST_SKIP() << "this build is sanitized";
  }

  auto Compiling(CompileLimits limits, std::string ebnf) {
    return [this, limits, ebnf = std::move(ebnf)] {
      GrammarCache limited(memory, registry, wake, limits);
      Compiled(limited, ebnf)->grammar();
    };
  }
};

TEST_F(MeteredGrammarTest, StopsAtEachLimit) {
  EXPECT_NO_THROW(Compiling({.brief = {}}, Chain(100))());
  EXPECT_THAT(Compiling({.brief = {}, .time = {}}, Chain(100)),
              FailsWith(ErrorCode::kInvalidArgument, "seconds"));
  EXPECT_THAT(Compiling({.bytes = 64 * kKiB}, Chain(100)), FailsWith(ErrorCode::kInvalidArgument, "64"));
  EXPECT_EQ(Charged(), 0);
}

TEST_F(MeteredGrammarTest, DoesNotRememberThatMemoryWasShort) {
  Compiled(grammars, kWords);
  {
    const Commitment others = LeaveOnly(128 * kKiB);
    EXPECT_THAT([&] { Compiled(grammars, Chain(300))->grammar(); },
                FailsWith(ErrorCode::kNoRoom, "raise --memory"));
  }
  EXPECT_NO_THROW(Compiled(grammars, Chain(300))->grammar());
}

TEST_F(MeteredGrammarTest, XGrammarSurvivesARefusalOfAnyAllocation) {
  const GrammarVocabulary vocabulary(*model->tokenizer(), TinyModel::kVocabulary);
  const std::string ebnf = R"ebnf(root ::= TagDispatch(("w2", more))
more ::= Regex(" w[0-9]+") [ w0-9]{1,200} (= " "))ebnf";
  const TokenMasks::Rules rules;
  const auto use = [&] {
    const CompiledGrammar grammar(vocabulary, ebnf);
    TokenMasks masks(grammar, rules);
    std::vector<float> logits(TinyModel::kVocabulary);
    masks.Apply(logits, /*first=*/true);
    masks.Accept(2, /*first=*/true);
    masks.Apply(logits, /*first=*/false);
  };
  use();  // Whatever it keeps for good.
  for (int64_t allowed = 0;; allowed += 1 + allowed / 50) {
    int64_t left = allowed;
    const auto cover = [&](int64_t /*bytes*/) -> int64_t {
      if (left-- == 0) throw CancelledError();
      return 0;
    };
    HeapTally tally;
    try {
      tally.Run({cover, [](int64_t /*stack_bytes*/) {}}, use);
      EXPECT_GT(allowed, 1000);
      return;
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), ErrorCode::kCancelled) << error.what();
      ASSERT_EQ(tally.bytes(), 0) << "it leaks if allocation " << allowed << " fails";
    }
  }
}

}  // namespace
}  // namespace ballast
