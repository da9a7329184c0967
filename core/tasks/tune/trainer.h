#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "core/tasks/tune/micro_batch.h"
#include "core/tasks/tune/settings.h"
#include "core/tasks/tune/training_data.h"
#include "core/tasks/tune/tuning_step.h"

namespace ballast {

// Takes an adapter through AdamW's steps. A step's samples are packed, in order, into micro-batches of up to
// PackTokens(). The first step is a dummy, of one full pack, whose gradients are dropped. Only the
// scheduler's thread uses it.
class Trainer {
 public:
  // Loads the library, and commits for good for the adapter and for one micro-batch. Throws kNoRoom. The
  // arguments outlive it.
  Trainer(Model& model, TrainingData& data, const TuneSettings& settings, const AdapterLayout& layout,
          const CpuSetup& cpu, MemoryManager& memory, TuningLibrary& library);

  // What that commits on the host and on a GPU.
  static std::map<DeviceId, int64_t> Room(const Model& model, const TrainingData& data,
                                          const TuneSettings& settings, const TuningShape& shape,
                                          const CpuSetup& cpu, const TuningLibrary& library);

  const TrainedAdapter& adapter() const { return adapter_; }
  int64_t steps() const { return steps_; }
  DeviceId device() const { return setup_.model.device(); }
  int64_t done() const { return done_; }
  void ResumeAt(int64_t done) { done_ = done; }

  // Works for a moment, and tells of a step if one has ended. If it throws, the adapter is as its last step
  // left it.
  std::optional<TuningStep> Work(const std::function<bool()>& abandoned);

 private:
  void BeginStep();
  void BeginMicroBatch();
  TuningStep EndStep();
  void Retry(const Error& error);

  TuningLibrary& library_;
  TrainingData& data_;
  const TuneSettings& settings_;
  const TuningShape shape_;
  const int64_t most_samples_;  // In a micro-batch.
  const int64_t most_tokens_;
  std::vector<Commitment> standing_;
  TrainedAdapter adapter_;
  const MicroBatch::Setup setup_;
  const int64_t steps_;
  int64_t done_ = 0;
  bool checked_ = false;
  bool retried_ = false;  // This step.

  std::vector<TrainingData::Entry> samples_;  // Of this step, or none between steps.
  size_t taken_ = 0;
  TuningStep step_;
  Clock::time_point began_;
  std::unique_ptr<MicroBatch> running_;
  int64_t running_samples_ = 0;
};

}  // namespace ballast
