// What a real engine answers while one of the threads beside its scheduler is held.

#include "core/base/worker.h"
#include "core/engine/engine.h"
#include "tests/support/held_caller.h"
#include "tests/support/started_engine.h"
#include "tests/support/tiny_models.h"

namespace ballast {
namespace {

class HeldThread : public testing::Test {
 protected:
  using CallerPtr = std::shared_ptr<AwaitedCaller>;

  HeldThread() {
    TinyModel::WriteGenerator(root, "generator");
    TinyModel::WriteEncoder(root, "encoder");
    engine = StartEngine(root.path(), state.path());
  }

  template <typename Call>
  static void ExpectAnswer(const Call& call) {
    const CallerPtr caller = std::make_shared<AwaitedCaller>();
    call(caller);
    ASSERT_EQ(caller->outcome.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    EXPECT_EQ(caller->outcome.get(), std::nullopt);
  }

  // It has two tokens, however long it is.
  static std::string TextOf(int64_t bytes) { return "w1" + std::string(bytes, ' ') + "w2"; }

  void ExpectSmallRequestsAnswered() {
    for (const int64_t bytes : {int64_t{1}, 8 * kKiB}) {
      ExpectAnswer([&](const CallerPtr& caller) {
        engine->Embed({.model = {"encoder"}, .texts = {TextOf(bytes)}}, caller, [](const auto&) {});
      });
    }
    ExpectAnswer([&](const CallerPtr& caller) {
      engine->Generate({.model = {"generator"}, .text = "w1", .max_tokens = 2}, caller, [](const auto&) {});
    });
    ExpectAnswer([&](const CallerPtr& caller) { engine->SetBudget("cpu", 256 * kMiB, caller); });
  }

  void ExpectListing() {
    ExpectAnswer([&](const CallerPtr& caller) {
      engine->List(/*with_layers=*/true, caller, [](const auto& models) { EXPECT_EQ(models.size(), 2); });
    });
  }

  Scratch root;
  Scratch state;
  std::unique_ptr<Engine> engine;
  const std::shared_ptr<HeldCaller> held = std::make_shared<HeldCaller>();
};

TEST_F(HeldThread, ALongTextHoldsUpNeitherOtherRequestsNorListing) {
  engine->Embed({.model = {"encoder"}, .texts = {TextOf(256 * kKiB)}}, held, [](const auto&) {});
  held->reached.wait();
  ExpectSmallRequestsAnswered();
  ExpectListing();
  held->release.count_down();
  EXPECT_EQ(held->inner.outcome.get(), std::nullopt);
}

TEST_F(HeldThread, ACancelledRequestKeepsItsTextAndItsModelWhileTheyAreRead) {
  engine->Embed({.model = {"encoder"}, .texts = {TextOf(256 * kKiB)}}, held, [](const auto&) {});
  held->reached.wait();
  held->inner.cancelled = true;
  const CallerPtr unloading = std::make_shared<AwaitedCaller>();
  engine->Unload("encoder", unloading);
  ExpectListing();
  EXPECT_FALSE(IsReady(held->inner.outcome));
  EXPECT_FALSE(IsReady(unloading->outcome));

  held->release.count_down();
  EXPECT_EQ(held->inner.outcome.get(), ErrorCode::kCancelled);
  EXPECT_EQ(unloading->outcome.get(), std::nullopt);
  EXPECT_EQ(engine->Totals().devices[kHost].ledger.of(Purpose::kRequests).used(), 0);
}

TEST_F(HeldThread, AShortTurnWaitsForTheLongOneBeforeIt) {
  GenerateRequest turn{.model = {"generator"}, .text = TextOf(8 * kKiB), .max_tokens = 1, .ignore_eos = true};
  turn.conversation = {.id = "talk", .start = true};
  engine->Generate(turn, held, [](const auto&) {});
  held->reached.wait();
  turn.text = "w3";
  turn.conversation->start = false;
  const CallerPtr next = std::make_shared<AwaitedCaller>();
  int64_t prompt_tokens = 0;
  engine->Generate(turn, next, [&](const GeneratedPiece& piece) { prompt_tokens = piece.prompt_tokens; });
  ExpectListing();
  held->release.count_down();
  EXPECT_EQ(next->outcome.get(), std::nullopt);
  EXPECT_EQ(prompt_tokens, 4);
}

TEST_F(HeldThread, ListingAndInspectingHoldUpNoRequest) {
  std::latch reached(2);
  std::latch release(1);
  const auto hold = [&](const auto&... /*results*/) {
    reached.count_down();
    release.wait();
  };
  const CallerPtr indexing = std::make_shared<AwaitedCaller>();
  const CallerPtr inspecting = std::make_shared<AwaitedCaller>();
  engine->Index(indexing, hold);
  engine->Inspect("generator", {}, inspecting, hold);
  reached.wait();
  ExpectSmallRequestsAnswered();
  release.count_down();
  EXPECT_EQ(indexing->outcome.get(), std::nullopt);
  EXPECT_EQ(inspecting->outcome.get(), std::nullopt);
}

}  // namespace
}  // namespace ballast
