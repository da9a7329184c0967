#include "server/api/ballast/trial.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "core/os/process.h"
#include "core/scheduler/joint_caller.h"

namespace ballast {
namespace {

// The kernel's own peak can be reset only by losing it, so it serves when the trial sets a new one, and
// samples do otherwise.
class PeakWatch {
 public:
  int64_t Finish() {
    sampler_ = {};
    const int64_t kernels = PeakResidentBytes();
    return kernels > peak_before_ ? kernels : sampled_;
  }

 private:
  const int64_t peak_before_ = PeakResidentBytes();
  int64_t sampled_ = ResidentBytes();
  std::jthread sampler_{[this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1)))
      sampled_ = std::max(sampled_, ResidentBytes());
  }};
};

// No cache has them.
std::vector<int32_t> RandomIds(int64_t count, int64_t vocabulary) {
  std::mt19937 random(std::random_device{}());
  std::vector<int32_t> ids(count);
  std::ranges::generate(ids, [&] { return static_cast<int32_t>(random() % vocabulary); });
  return ids;
}

}  // namespace

void RunTrial(Engine& engine, const std::string& model, ModelKind kind, int64_t vocabulary,
              const Workload& workload, const Engine::CallerPtr& caller,
              std::function<void(TrialResult)> send) {
  const int64_t batch = kind == ModelKind::kProgram ? 0 : *workload.batch;
  const int64_t length = workload.length.value_or(0);
  const auto charge = std::make_shared<Reservation>(
      engine.memory().Reserve(Purpose::kRequests, Lifetime::kModel, batch * (4 * length + 2 * kKiB)));
  const auto done = [charge, watch = std::make_shared<PeakWatch>(), start = Clock::now(),
                     send = std::move(send)] { send({watch->Finish(), Clock::now() - start}); };
  const auto trial = std::make_shared<JointCaller>(caller, kind == ModelKind::kGenerator ? batch : 1, done);
  const auto ignore = [](const auto& /*result*/) {};
  if (kind == ModelKind::kProgram) {
    engine.Infer({.model = {model}, .made_up = workload}, trial, ignore);
  } else if (kind == ModelKind::kEncoder) {
    engine.Embed({.model = {model},
                  .ids = RandomIds(batch * length, vocabulary),
                  .lengths = std::vector(batch, length)},
                 trial, ignore);
  } else {
    for (int64_t i = 0; i < batch; ++i)
      engine.Generate(
          {.model = {model}, .ids = RandomIds(length, vocabulary), .max_tokens = 2, .ignore_eos = true},
          trial, ignore);
  }
}

}  // namespace ballast
