#include "core/tasks/tune/trainer.h"

#include <algorithm>
#include <cmath>

#include "core/base/log.h"
#include "core/memory/allowances.h"
#include "core/memory/runtime_charge.h"

namespace ballast {
namespace {

// A step that cannot pass waits for this long, and for the stage that is running then. Shorter turns would
// spend much of their time faulting in the same tensors' memory.
constexpr auto kTurn = std::chrono::milliseconds(150);

std::map<DeviceId, int64_t> RoomByDevice(const TuningRoom& room, DeviceId device) {
  std::map<DeviceId, int64_t> bytes = {{kHost, room.host_bytes()}};
  if (room.on_gpu) bytes[device] = room.tensors;
  return bytes;
}

TuningRoom RoomOf(const Model& model, const TuningShape& shape, const CpuSetup& cpu, int64_t tokens,
                  int64_t longest) {
  return {model.description(), shape, cpu, model.device() != kHost, tokens, longest};
}

int64_t MostSamples(const TrainingData& data, const TuneSettings& settings) {
  return std::min(settings.micro_batch.value_or(settings.batch), data.size());
}

std::vector<Commitment> CommitAll(MemoryManager& memory, const std::map<DeviceId, int64_t>& room) {
  std::vector<Commitment> commitments;
  commitments.reserve(room.size());
  for (const auto& [device, bytes] : room)
    commitments.push_back(memory.Commit(Lifetime::kStanding, bytes, device));
  return commitments;
}

TuningLibrary& Loaded(TuningLibrary& library) {
  library.Load();
  return library;
}

}  // namespace

std::map<DeviceId, int64_t> Trainer::Room(const Model& model, const TrainingData& data,
                                          const TuneSettings& settings, const TuningShape& shape,
                                          const CpuSetup& cpu, const TuningLibrary& library) {
  const int64_t tokens = PackTokens(MostSamples(data, settings), data.longest());
  std::map<DeviceId, int64_t> bytes =
      RoomByDevice(RoomOf(model, shape, cpu, tokens, data.longest()), model.device());
  bytes[kHost] += kBytesPerTunedParameter * shape.parameters;
  // Loading takes the working room as its margin, however little the job needs afterwards.
  if (library.bytes_to_load() > 0)
    bytes[kHost] = library.bytes_to_load() + std::max(bytes[kHost], kLeastWorkingBytes);
  return bytes;
}

Trainer::Trainer(Model& model, TrainingData& data, const TuneSettings& settings, const AdapterLayout& layout,
                 const CpuSetup& cpu, MemoryManager& memory, TuningLibrary& library)
    : library_(Loaded(library)),
      data_(data),
      settings_(settings),
      shape_{layout.rank, layout.parameters, settings.bf16()},
      most_samples_(MostSamples(data, settings)),
      most_tokens_(PackTokens(most_samples_, data.longest())),
      standing_(CommitAll(memory, Room(model, data, settings, shape_, cpu, library))),
      adapter_(layout, settings.seed, memory),
      setup_{model, adapter_, shape_, cpu, memory},
      steps_(settings.steps.value_or(settings.epochs * CeilDiv(data.size(), settings.batch))) {}

void Trainer::BeginStep() {
  const auto longest = static_cast<int32_t>(data_.longest());
  samples_ = checked_ ? data_.BatchOf(done_, settings_.batch, settings_.seed)
                      : std::vector<TrainingData::Entry>(most_tokens_ / longest, {0, longest, longest - 1});
  taken_ = 0;
  step_ = {};
  began_ = Clock::now();
  adapter_.ClearGradients();
}

void Trainer::BeginMicroBatch() {
  const std::span left = std::span(samples_).subspan(taken_);
  int64_t count = 0;
  int64_t packed = 0;
  int64_t longest = 0;
  while (count < std::min(most_samples_, std::ssize(left)) && packed + left[count].tokens <= most_tokens_) {
    packed += left[count].tokens;
    longest = std::max<int64_t>(longest, left[count].tokens);
    ++count;
  }
  std::vector<std::vector<int32_t>> tokens;
  for (const TrainingData::Entry& sample : left.first(count)) {
    tokens.push_back(checked_ ? data_.Tokens(sample) : std::vector<int32_t>(sample.tokens));
    if (!checked_) tokens.back()[0] = ~0;
  }
  int64_t learned = 0;
  for (const TrainingData::Entry& sample : samples_) learned += sample.learned;
  running_samples_ = count;
  running_ = library_.MakeMicroBatch(setup_, {tokens, 1 / static_cast<double>(learned),
                                              RoomOf(setup_.model, shape_, setup_.cpu, packed, longest)});
}

// Some layers have added their gradients, so the step begins again.
void Trainer::Retry(const Error& error) {
  Log(LogLevel::kWarning, "a step of tuning {} failed, and is tried once more: {}",
      Quoted(setup_.model.name()), error.what());
  retried_ = true;
  running_.reset();
  samples_.clear();
}

TuningStep Trainer::EndStep() {
  step_.gradient_norm = adapter_.GradientNorm();
  if (!std::isfinite(step_.loss + step_.gradient_norm))
    FailFile("the loss or the gradient of step {} is not a number; lower learning_rate", done_ + 1);
  step_.learning_rate = settings_.LearningRate(done_, steps_);
  const double clipping =
      settings_.max_grad_norm > 0 ? std::min(settings_.max_grad_norm / (step_.gradient_norm + 1e-6), 1.0) : 1;
  adapter_.Update(++done_, step_.learning_rate, settings_.weight_decay, clipping);
  step_.seconds = std::chrono::duration<double>(Clock::now() - began_).count();
  return step_;
}

std::optional<TuningStep> Trainer::Work(const std::function<bool()>& abandoned) {
  try {
    if (samples_.empty()) BeginStep();
    if (!running_) BeginMicroBatch();
    const bool new_code = !checked_ && running_->starts_a_kind();
    const Reservation code = new_code ? MakeRoomForCode(setup_.memory, 0) : Reservation();
    const Clock::time_point end = Clock::now() + kTurn;
    running_->Run([&] { return checked_ && Clock::now() < end; }, abandoned);
  } catch (const Error& error) {
    if ((error.code() != ErrorCode::kNoRoom && error.code() != ErrorCode::kDeviceFull) || retried_) throw;
    Retry(error);
    return std::nullopt;
  }
  if (!running_->done()) return std::nullopt;
  taken_ += running_samples_;
  step_.loss += running_->loss();
  step_.tokens += running_->tokens();
  step_.micro_batch = std::max(step_.micro_batch, running_samples_);
  running_.reset();
  if (checked_ && taken_ < samples_.size()) return std::nullopt;
  retried_ = false;
  samples_.clear();
  return std::exchange(checked_, true) ? std::optional(EndStep()) : std::nullopt;
}

}  // namespace ballast
