#pragma once

#include <functional>
#include <memory>
#include <semaphore>
#include <vector>

#include "core/scheduler/job.h"
#include "core/tasks/job_services.h"
#include "tests/support/registry_fixture.h"
#include "tests/support/tiny_models.h"

namespace ballast {

// Computes nothing. Its steps take a fixed room for each token, and give each token's id as its one value.
class FakeBackend final : public Backend {
 public:
  static constexpr int64_t kBytesPerToken = 4 * kKiB;

  void WarmUp() override {}

  StepRoom RoomFor(const PlacedNetwork& /*placed*/, const StepSize& size) const override {
    ++sizings;
    return {{kHost, size.tokens * kBytesPerToken}};
  }

  int64_t LongestStep(const WeightStore& /*weights*/) const override { return kStepTokens; }

  StepResult Run(const PlacedNetwork& /*placed*/, WeightStore& /*weights*/, const Batch& batch) override {
    during_step(batch);
    const auto values = std::make_shared<std::vector<float>>(batch.ids.begin(), batch.ids.end());
    return {.rows = {values->data(), std::ssize(*values), 1, 1}, .memory = values};
  }

  std::function<void(const Batch&)> during_step = [](const Batch& /*batch*/) {};
  mutable int64_t sizings = 0;
};

// All that jobs work with, over two tiny models and a FakeBackend. The test's thread is the scheduler's.
class JobFixture : public RegistryFixture {
 protected:
  static constexpr int64_t kBudget = 256 * kMiB;

  JobFixture() : RegistryFixture({{"cpu", kBudget}, {"disk", 0}}) {
    TinyModel::WriteGenerator(root, "generator");
    TinyModel::WriteEncoder(root, "encoder");
  }

  static Backends MakeBackends() {
    Backends made;
    made[kHost] = std::make_unique<FakeBackend>();
    return made;
  }

  // Commits all of the budget that is free but `bytes`.
  Commitment LeaveOnly(int64_t bytes, Lifetime lifetime = Lifetime::kRequest) {
    return memory.Commit(lifetime, memory.Snapshot().uncommitted() - bytes);
  }

  // Job::Start(), which also waits for its input to be prepared.
  Job::Admission Start(Job& job, bool its_turn) {
    Job::Admission admission = job.Start(its_turn);
    while (admission == Job::Admission::kPreparing) {
      prepared.acquire();
      preparers.Collect();
      admission = job.Start(its_turn);
    }
    return admission;
  }

  WaitingInputs waiting{memory};
  std::counting_semaphore<> prepared{0};
  Preparers preparers{[this] { prepared.release(); }};
  GrammarCache grammars{memory, registry, [this] { prepared.release(); }};
  SpillFolder spills{state.path() / "spill", memory, [] {}};
  ActivationCache cache{memory};
  StateCache states{memory, spills};
  StatePool pool{memory, spills};
  Conversations conversations{state.path() / "conversations", std::nullopt, memory, states, [] {}};
  Backends backends = MakeBackends();
  FakeBackend& backend = static_cast<FakeBackend&>(*backends[kHost]);
  ProgramRunner programs{memory, 1};
  Clock::time_point now;
  Lanes lanes{memory, backends, programs, [this] { return now; }};
  PagingAdvisor advisor{[](const ModelDescription&) { return Deployment(); }, [] { return 0; }};
  JobServices services{memory,        registry, lanes,     pool,     cache,  states,
                       conversations, waiting,  preparers, grammars, advisor};
};

}  // namespace ballast
