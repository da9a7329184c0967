#include "core/tasks/tune/tune_job.h"

#include <future>

#include "core/base/errand.h"
#include "core/base/log.h"
#include "core/memory/allowances.h"
#include "core/os/draft_file.h"
#include "core/os/process.h"
#include "core/tasks/request_checks.h"
#include "core/tasks/tune/adapter_files.h"
#include "core/tasks/tune/trainer.h"
#include "core/tasks/tune/tuning_lane.h"

namespace ballast {
namespace {

constexpr int64_t kUsualLength = 1024;
constexpr auto kReadingTurn = std::chrono::milliseconds(50);  // Then other jobs and uploads have the thread.
constexpr auto kCheckpointInterval = std::chrono::minutes(1);

class TuneJob final : public Job {
 public:
  TuneJob(const JobServices& services, TuningServices& tuning, TuningLibrary& library, TuneRequest request,
          Caller& caller, std::function<void(TuneProgress)> send)
      : services_(services),
        tuning_(tuning),
        library_(library),
        request_(std::move(request)),
        caller_(caller),
        send_(std::move(send)) {}

  // However it ends, its work is not to be lost.
  ~TuneJob() override {
    try {
      if (writing_.valid()) EndWriting();
      if (HasUnsavedSteps()) {
        BeginCheckpoint();
        EndWriting();
      }
    } catch (...) {
      Log(LogLevel::kWarning, "the last steps of {} are lost: {}", Quoted(request_.output),
          CurrentError().what());
    }
    if (model_) model_->Rest();
  }

  Lane* lane() override { return lane_ ? &*lane_ : nullptr; }
  // It watches for that itself, to write a checkpoint first.
  bool cancellable() const override { return false; }

  Admission Start(bool /*its_turn*/) override {
    if (tuning_.folder.IsUploading(request_.output)) return Admission::kAwaitsOthers;
    if (!claim_) Claim();
    Lease model = AcquireKind(services_.registry, {request_.model}, ModelKind::kGenerator, opening_);
    if (!model) return Admission::kAwaitsLoad;
    if (model->base() != nullptr)
      FailArgument("model {} is an adapter; tune its base, {}", Quoted(model->name()),
                   Quoted(model->base()->name()));
    if (!CanTune(model->network()))
      FailArgument("model {} is {}, and only models whose layers all have a backward pass can be tuned",
                   Quoted(model->name()), model->network().model_type);
    TokenizerOf(*model);
    const int64_t length = request_.settings.length.value_or(std::min(model->context(), kUsualLength));
    if (length > model->context())
      FailArgument("seq_len is {}, past the model's context of {} tokens", length, model->context());
    layout_.emplace(model->network(), request_.settings);
    // A resumed job must have its checkpoint's tokens, so it is cut only if it was cut when it began.
    const SampleLimit limit{.tokens = length, .truncate = request_.settings.truncate || request_.resume};
    data_.emplace(claim_->lines, claim_->tokens, *model, limit, services_.memory);
    model_ = std::move(model);
    return Admission::kStarted;
  }

  Progress Advance() override {
    if (reading_) {
      if (!reading_->ended()) return Progress::kAwaitsOthers;
      std::exchange(reading_, nullptr)->ThrowIfFailed();
    }
    if (writing_.valid()) {
      if (!written_) return Progress::kAwaitsOthers;
      EndWriting();
    }
    if (phase_ == Phase::kServing) return Serve();
    if (caller_.Cancelled() && !failure_) failure_ = CancelledError();
    if (tuning_.ended) failure_ = StoppingError();
    if (phase_ != Phase::kTraining) {
      if (failure_) throw Error(*failure_);
      return phase_ == Phase::kReading ? Read() : Prepare();
    }
    const bool finished = trainer_->done() >= trainer_->steps();
    const bool ends = failure_ || trainer_->done() >= request_.stop_after.value_or(kSaturated);
    if (finished && !failure_) {
      BeginAdapter();
      return Progress::kAwaitsOthers;
    }
    if (HasUnsavedSteps() && (ends || Clock::now() >= next_checkpoint_)) {
      BeginCheckpoint();
      return Progress::kAwaitsOthers;
    }
    if (failure_) throw Error(*failure_);
    if (ends) Send(TuneProgress::Stage::kStopped, claim_->checkpoint);
    return ends ? Progress::kDone : Progress::kWantsStep;
  }

 private:
  enum class Phase : uint8_t { kReading, kPreparing, kTraining, kServing };

  void Claim() {
    const std::string& output = request_.output;

    claim_.emplace(tuning_.folder, output);
    request_.settings.Check();
    if (request_.stop_after.value_or(1) < 1)
      FailArgument("stop_after is {}, but it must be 1 or more", *request_.stop_after);
    if (!IdentifyFile(claim_->lines)) FailArgument("there is no data: upload it first");
    if (const ModelCatalog catalog = services_.registry.Catalog(); catalog.aliases().contains(output))
      FailArgument("{} is an alias in the daemon's configuration; choose another output", Quoted(output));
    const std::optional<ModelFolder> existing = services_.registry.Find(output);
    if (existing && existing->path != claim_->adapter)
      FailArgument("{} is the name of another model; choose another output", Quoted(output));
    const bool resumable = IdentifyFile(claim_->checkpoint).has_value();
    if (request_.resume && !resumable)
      Fail(ErrorCode::kNotFound, "there is no checkpoint of {} to resume from", Quoted(output));
    if (request_.resume || request_.overwrite) return;
    if (resumable)
      FailFile("{} has a checkpoint; go on with resume, or start again with overwrite", Quoted(output));
    if (existing)
      FailFile("there is an adapter {} already; replace it with overwrite, or choose another output",
               Quoted(output));
  }

  Progress Read() {
    if (more_lines_) {
      reading_ = std::make_unique<Errand>(tuning_.data_thread.worker, [this] { ReadLines(); });
      return Progress::kAwaitsOthers;
    }
    CountDisk();
    phase_ = Phase::kPreparing;
    return Progress::kMore;
  }

  // On the other thread.
  void ReadLines() {
    const auto reserve = [this](int64_t bytes) {
      tuning_.folder.Reserve(disk_, bytes, "the training data's tokens");
    };
    const Clock::time_point end = Clock::now() + kReadingTurn;
    while (more_lines_ && Clock::now() < end) more_lines_ = data_->ReadLine(reserve);
    if (!more_lines_) std::filesystem::remove(claim_->lines);
  }

  TuningShape Shape() const { return {layout_->rank, layout_->parameters, request_.settings.bf16()}; }

  Progress Prepare() {
    if (!library_.loaded() && !tuning_.cpu_idle())
      return Progress::kAwaitsOthers;  // It loads on that worker.
    const TuneSettings& settings = request_.settings;
    const std::string what = Format("tuning {} parameters on {}, with samples of {} tokens,",
                                    layout_->parameters, Quoted(model_->name()), data_->longest());
    StepRoom room = Trainer::Room(*model_, *data_, settings, Shape(), tuning_.cpu, library_);
    for (auto& [device, bytes] : room) bytes += kLeastWorkingBytes;
    RequireRoom(services_, *model_, room, 0, what, "lower seq_len or rank, or ");
    // Better now than after the training: a checkpoint is replaced beside the last, and so is an adapter.
    tuning_.folder.Reserve(disk_, 2 * CheckpointBytes(*layout_), "saving the adapter and its checkpoints");
    disk_ = {};
    try {
      trainer_.emplace(*model_, *data_, settings, *layout_, tuning_.cpu, services_.memory, library_);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kNoRoom) throw;
      return Progress::kAwaitsOthers;
    }
    terms_ = settings.Terms();
    terms_["model"] = model_->name();
    terms_["weights"] = model_->description().dtype_name;
    terms_["targets"] = Joined(std::vector<std::string_view>(layout_->kinds.begin(), layout_->kinds.end()));
    terms_["data"] = data_->digest().Hex();
    terms_["steps"] = std::to_string(trainer_->steps());
    if (request_.resume)
      saved_ = ReadCheckpoint(claim_->checkpoint, trainer_->adapter(), terms_, services_.memory);
    trainer_->ResumeAt(saved_);
    progress_ = {.step = saved_,
                 .steps = trainer_->steps(),
                 .samples = data_->size(),
                 .truncated_samples = data_->truncated(),
                 .parameters = layout_->parameters};
    Log(LogLevel::kInfo, "{} as {}, from step {} of {}", what, Quoted(request_.output), saved_,
        progress_.steps);
    caller_.trace().SetTuningStep(progress_.step, progress_.steps);
    Send(TuneProgress::Stage::kChecking);
    next_checkpoint_ = Clock::now() + kCheckpointInterval;
    lane_.emplace(*trainer_, caller_, tuning_.ended, std::bind_front(&TuneJob::TakeWork, this));
    phase_ = Phase::kTraining;
    return Progress::kMore;
  }

  void TakeWork(const std::optional<TuningStep>& step, const std::optional<Error>& failure) {
    if (failure) failure_ = failure;
    if (!step) return;
    progress_.last = *step;
    progress_.step = trainer_->done();
    caller_.trace().SetTuningStep(progress_.step, progress_.steps);
    services_.advisor.Review(caller_, *model_, {request_.settings.batch, data_->longest()}, Shape());
    if (!caller_.Backlogged()) Send(TuneProgress::Stage::kTraining);
  }

  bool HasUnsavedSteps() const { return phase_ == Phase::kTraining && trainer_->done() > saved_; }

  // Files are written on another thread, while the training waits.
  void BeginWriting(int64_t bytes, std::string_view what, std::function<void()> write) {
    tuning_.folder.Reserve(disk_, bytes, what);
    written_ = false;
    writing_ = std::async(std::launch::async, [this, write = std::move(write)] {
      std::optional<Error> error;
      try {
        write();
      } catch (...) {
        error = CurrentError();
      }
      written_ = true;
      tuning_.wake();
      return error;
    });
  }

  void EndWriting() {
    const std::optional<Error> error = writing_.get();
    CountDisk();
    next_checkpoint_ = Clock::now() + kCheckpointInterval;
    if (!error) return;
    if (phase_ == Phase::kServing) phase_ = Phase::kTraining;  // A checkpoint may yet keep the work.
    throw Error(*error);
  }

  void CountDisk() {
    disk_ = {};
    tuning_.folder.Recount();
  }

  void BeginCheckpoint() {
    saved_ = trainer_->done();
    BeginWriting(CheckpointBytes(*layout_), "a checkpoint",
                 [this] { WriteCheckpoint(claim_->checkpoint, trainer_->adapter(), saved_, terms_); });
  }

  void BeginAdapter() {
    BeginWriting(PeftFolderBytes(*layout_), "the adapter", [this] {
      WritePeftFolder(claim_->draft, trainer_->adapter(), model_->name(), request_.settings.Alpha());
      ReplaceFolder(claim_->draft, claim_->adapter);
      std::error_code ignored;
      std::filesystem::remove(claim_->checkpoint, ignored);
    });
    phase_ = Phase::kServing;
  }

  Progress Serve() {
    lane_.reset();
    trainer_.reset();
    if (!services_.registry.Load(request_.output, {}, Settings(), opening_)) return Progress::kAwaitsOthers;
    Send(TuneProgress::Stage::kServed, claim_->adapter);
    return Progress::kDone;
  }

  void Send(TuneProgress::Stage stage, const Path& path = {}) {
    progress_.stage = stage;
    progress_.path = path;
    progress_.resident_bytes = ResidentBytes();
    progress_.budget = services_.memory.Snapshot().budget.bytes;
    send_(progress_);
  }

  JobServices services_;
  TuningServices& tuning_;
  TuningLibrary& library_;
  TuneRequest request_;
  Caller& caller_;
  std::function<void(TuneProgress)> send_;

  std::optional<TuningFolder::Claim> claim_;
  Reservation disk_;
  Registry::Pending opening_;
  Lease model_;
  std::optional<AdapterLayout> layout_;
  std::optional<TrainingData> data_;
  std::optional<Trainer> trainer_;
  std::optional<TuningLane> lane_;
  TuningTerms terms_;
  TuneProgress progress_;
  Phase phase_ = Phase::kReading;
  std::optional<Error> failure_;
  int64_t saved_ = 0;
  Clock::time_point next_checkpoint_;
  std::atomic<bool> written_ = false;
  std::future<std::optional<Error>> writing_;
  bool more_lines_ = true;
  std::unique_ptr<Errand> reading_;  // It has `data_`, `disk_` and `more_lines_` to itself.
};

}  // namespace

std::unique_ptr<Job> MakeTuneJob(const JobServices& services, TuningServices& tuning, TuningLibrary& library,
                                 TuneRequest request, Caller& caller,
                                 std::function<void(TuneProgress)> send) {
  return std::make_unique<TuneJob>(services, tuning, library, std::move(request), caller, std::move(send));
}

}  // namespace ballast
