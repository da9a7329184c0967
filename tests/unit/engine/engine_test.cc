// A real engine on tiny models, used from many threads at once. Under ThreadSanitizer it also finds races.

#include "core/engine/engine.h"

#include <atomic>
#include <latch>
#include <thread>

#include "tests/support/awaited_caller.h"
#include "tests/support/started_engine.h"
#include "tests/support/tiny_models.h"

namespace ballast {
namespace {

class CrowdedEngine : public testing::Test {
 protected:
  using Outcome = std::optional<ErrorCode>;
  using CallerPtr = std::shared_ptr<AwaitedCaller>;
  static constexpr int64_t kNewTokens = 6;

  CrowdedEngine() {
    for (const char* name : {"generator", "restless"}) TinyModel::WriteGenerator(root, name);
    TinyModel::WriteEncoder(root, "encoder");
    engine = StartEngine(root.path(), state.path());
  }

  template <typename Call>
  static Outcome Await(const Call& call) {
    const CallerPtr caller = std::make_shared<AwaitedCaller>();
    call(caller);
    return caller->outcome.get();
  }

  static GenerateRequest Asking(const std::string& model, int number) {
    GenerateRequest request{.model = {model}, .text = "", .max_tokens = kNewTokens, .ignore_eos = true};
    // They share a first block of state.
    for (int word = 0; word < 40; ++word)
      *request.text += Format("w{} ", word < 35 ? 1 + word % 31 : 1 + number % 31);
    request.stream = number % 2 == 0;
    return request;
  }

  Outcome Generate(GenerateRequest request, std::vector<int32_t>& ids) {
    return Await([&](const CallerPtr& caller) {
      engine->Generate(std::move(request), caller, [&](const GeneratedPiece& piece) {
        std::ranges::copy(piece.ids, std::back_inserter(ids));
      });
    });
  }

  Outcome Embed(int number, std::vector<float>& vectors) {
    return Await([&](const CallerPtr& caller) {
      engine->Embed({.model = {"encoder"}, .texts = {"w1 w2 w3", Format("w{} w4", 1 + number % 31)}}, caller,
                    [&](Embeddings result) { vectors = std::move(result.vectors); });
    });
  }

  // Cancels it from this thread, once its first token has come.
  Outcome GenerateAndCancel(int number) {
    GenerateRequest request = Asking("generator", number);
    request.stream = true;
    request.max_tokens = 900;
    std::latch first_token(1);
    return Await([&](const CallerPtr& caller) {
      engine->Generate(std::move(request), caller, [&, reader = caller.get()](const GeneratedPiece& piece) {
        if (piece.generated_tokens == 1) first_token.count_down();
        // So it cannot finish first.
        if (piece.generated_tokens == 800) reader->backlogged = true;
      });
      first_token.wait();
      caller->cancelled = true;
      engine->Wake();
    });
  }

  void Manage(int round) {
    const auto expect_done = [](const auto& call) { EXPECT_EQ(Await(call), std::nullopt); };
    expect_done([&](const CallerPtr& caller) { engine->Unload("restless", caller); });
    expect_done([&](const CallerPtr& caller) {
      engine->SetBudget("cpu", (round % 2 == 0 ? 128 : 256) * kMiB, caller);
    });
    expect_done([&](const CallerPtr& caller) {
      engine->Load("restless", {}, {}, caller, [](const auto& /*details*/) {});
    });
    expect_done([&](const CallerPtr& caller) { engine->Evict("encoder", caller); });
    expect_done(
        [&](const CallerPtr& caller) { engine->Trim(round % 2 == 0, caller, [](int64_t /*freed*/) {}); });
    expect_done([&](const CallerPtr& caller) {
      engine->Index(caller, [](const auto& models) { EXPECT_EQ(models.size(), 3); });
    });
  }

  void Observe() {
    EXPECT_LE(engine->Totals().devices[kHost].ledger.total().used(), 256 * kMiB);
    EXPECT_GE(engine->Report().batched_jobs, 0);
    EXPECT_FALSE(engine->HasSeen("absent"));
    EXPECT_GT(engine->WorkTime().count(), 0);
    engine->ResetCounters();
    std::this_thread::yield();
  }

  Scratch root;
  Scratch state;
  std::unique_ptr<Engine> engine;
};

TEST_F(CrowdedEngine, EachRequestIsAnsweredAsItWouldBeAloneWhateverElseGoesOn) {
  constexpr int kRounds = 12;
  std::vector<std::vector<int32_t>> alone(kRounds);
  std::vector<std::vector<float>> embedded_alone(kRounds);
  for (int round = 0; round < kRounds; ++round) {
    ASSERT_EQ(Generate(Asking("generator", round), alone[round]), std::nullopt);
    ASSERT_EQ(std::ssize(alone[round]), kNewTokens);
    ASSERT_EQ(Embed(round, embedded_alone[round]), std::nullopt);
  }

  const auto generate = [&](int round) {
    std::vector<int32_t> ids;
    EXPECT_EQ(Generate(Asking("generator", round), ids), std::nullopt);
    EXPECT_EQ(ids, alone[round]);
  };
  const auto generate_on_restless = [&](int round) {
    std::vector<int32_t> ids;
    const Outcome outcome = Generate(Asking("restless", round), ids);
    EXPECT_TRUE(outcome ? outcome == ErrorCode::kFailedPrecondition : ids == alone[round]);
  };
  const auto converse = [&](int round) {
    GenerateRequest request = Asking("generator", round);
    request.conversation = {.id = "talk", .start = round % 3 == 0, .end = round % 3 == 2};
    std::vector<int32_t> ids;
    EXPECT_EQ(Generate(std::move(request), ids), std::nullopt);
    EXPECT_TRUE(round % 3 != 0 || ids == alone[round]);
  };
  const auto embed = [&](int round) {
    std::vector<float> vectors;
    EXPECT_EQ(Embed(round, vectors), std::nullopt);
    EXPECT_THAT(vectors, testing::Pointwise(testing::FloatNear(1e-4), embedded_alone[round]));
  };
  const auto cancel = [&](int round) { EXPECT_EQ(GenerateAndCancel(round), ErrorCode::kCancelled); };
  const auto manage = [&](int round) { Manage(round); };
  {
    const std::jthread observer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) Observe();
    });
    std::vector<std::jthread> clients;
    for (const std::function<void(int)>& act : std::vector<std::function<void(int)>>{
             generate, generate, generate_on_restless, converse, embed, embed, cancel, manage}) {
      clients.emplace_back([act] {
        for (int round = 0; round < kRounds; ++round) act(round);
      });
    }
  }

  for (const char* name : {"generator", "restless", "encoder"})
    EXPECT_EQ(Await([&](const CallerPtr& caller) { engine->Unload(name, caller); }), std::nullopt);
  const Ledger ledger = engine->Totals().devices[kHost].ledger;
  for (const Purpose purpose : {Purpose::kWeights, Purpose::kState, Purpose::kCache, Purpose::kRequests})
    EXPECT_EQ(ledger.of(purpose).used(), 0) << kPurposeNames[static_cast<size_t>(purpose)];
}

TEST_F(CrowdedEngine, AStopInTheMidstOfRequestsAnswersEveryOne) {
  constexpr int kClients = 6;
  std::latch served(kClients);
  std::vector<std::jthread> clients;
  clients.reserve(kClients);
  for (int client = 0; client < kClients; ++client) {
    clients.emplace_back([&, client] {
      Outcome outcome;
      for (int round = 0; !outcome; ++round) {
        std::vector<int32_t> ids;
        std::vector<float> vectors;
        outcome =
            client % 2 == 0 ? Generate(Asking("generator", round + client), ids) : Embed(round, vectors);
        if (round == 0) served.count_down();
      }
      EXPECT_EQ(outcome, ErrorCode::kUnavailable);
    });
  }
  served.wait();
  engine->Stop();
  clients.clear();
  EXPECT_EQ(engine->Totals().devices[kHost].ledger.of(Purpose::kRequests).used(), 0);
}

}  // namespace
}  // namespace ballast
