#include "core/engine/trial.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <thread>

#include "core/os/process.h"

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

// The caller of each of its requests.
class Trial final : public Caller {
 public:
  Trial(int64_t requests, Reservation charge, Engine::CallerPtr caller, std::function<void(TrialResult)> send)
      : left_(requests), charge_(std::move(charge)), caller_(std::move(caller)), send_(std::move(send)) {}

  bool Cancelled() const override { return failure_.has_value() || caller_->Cancelled(); }

  void Finish(std::optional<Error> error) override {
    if (!failure_) failure_ = std::move(error);
    if (--left_ > 0) return;
    const int64_t peak = watch_.Finish();
    if (!failure_) send_({peak, Clock::now() - start_});
    caller_->Finish(std::move(failure_));
  }

 private:
  int64_t left_;
  Reservation charge_;
  const Engine::CallerPtr caller_;
  const std::function<void(TrialResult)> send_;
  std::optional<Error> failure_;
  const Clock::time_point start_ = Clock::now();
  PeakWatch watch_;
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
  const auto trial = std::make_shared<Trial>(
      kind == ModelKind::kGenerator ? batch : 1,
      engine.memory().Reserve(Purpose::kRequests, Tenure::kModel, batch * (4 * length + 2 * kKiB)), caller,
      std::move(send));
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
