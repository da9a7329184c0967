#include <algorithm>

#include "core/catalog/exported/guards.h"
#include "core/catalog/exported/program_footprint.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/tasks/jobs.h"

namespace ballast {
namespace {

class InferJob final : public SteppingJob {
 public:
  InferJob(const JobServices& services, InferRequest request, Caller& caller,
           std::function<void(Inference)> send)
      : services_(services), request_(std::move(request)), caller_(caller), send_(std::move(send)) {}
  ~InferJob() override {
    if (model_) model_->placed().Rest();
  }

  const void* lane() const override { return model_.get(); }

  Admission Start(bool its_turn) override {
    Lease model = AcquireKind(services_.registry, request_.model, ModelKind::kProgram, opening_);
    if (!model) return Admission::kAwaitsLoad;
    Validate(*model);
    size_ = services_.programs.Size(*model, symbols_, request_.inputs);
    const int64_t own = kKiB * (4 + std::ssize(model->runnable().outputs())) + kReplyCopies * size_->outputs +
                        (request_.made_up ? size_->inputs : 0);
    TrimGuess(*model, own);
    const StepRoom step = ProgramExecutor::RoomFor(*model, *size_);
    RequireRoom(services_, *model, step, own,
                Format("running model {} on these inputs", Quoted(model->name())), "send smaller ones, or ");
    if (!its_turn) return Admission::kNeedsRoom;

    auto hold = std::make_unique<Batcher::Hold>(services_.batcher, step);
    reply_ =
        std::make_shared<Reservation>(services_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, own));
    caller_.HoldReply(reply_);
    hold_ = std::move(hold);
    model_ = std::move(model);
    for (TensorData& input : request_.inputs)
      input.bytes.resize(ElementCount(input.shape) * SizeOf(input.type));
    return Admission::kStarted;
  }

  Progress Advance() override {
    if (failure_) throw Error(*failure_);
    if (!outputs_) return Progress::kWantsStep;
    Inference result{.version = model_->folder().version};
    if (!batch_symbol().empty()) result.rows = rows();
    if (request_.outputs.empty()) result.outputs = std::move(*outputs_);
    std::vector<TensorForm> forms;
    for (const TensorData& output : *outputs_) forms.push_back({output.name});
    for (const std::string& name : request_.outputs) {
      if (std::ranges::count(result.outputs, name, &TensorData::name) == 0)
        result.outputs.push_back(std::move((*outputs_)[FindForm(forms, name, "output")]));
    }
    send_(std::move(result));
    return Progress::kDone;
  }

  // Runs with as many of the others as can join it.
  void StepLane(std::span<Job* const> jobs) override {
    Run run{{this}, symbols_, *size_};
    for (Job* job : jobs.subspan(1)) Invite(static_cast<InferJob&>(*job), run);
    services_.batcher.CountStep(std::ssize(run.jobs));
    try {
      Execute(run, run.jobs.size() < jobs.size());
    } catch (...) {
      for (InferJob* job : run.jobs) job->Fail(CurrentError(), run.jobs.size() == 1);
    }
  }

 private:
  struct Run {
    std::vector<InferJob*> jobs;
    SymbolValues symbols;
    ProgramRoom size;
    Batcher::Extension extension;
  };

  void Validate(const Model& model) {
    const std::optional<Program>& program = model.description().program;
    if (request_.made_up) {
      if (!program)
        FailFile("TorchScript has no shapes to make a request from; export the model with torch.export");
      symbols_ = ChooseSymbols(*program, request_.made_up->batch, request_.made_up->length);
      request_.inputs = InputsFor(*program, symbols_);
      return;
    }
    std::erase_if(request_.inputs,
                  [](const TensorData& input) { return input.type == ElementType::kUnknown; });
    ArrangeInputs(model.runnable().inputs(), request_.inputs);
    if (!program) return;
    symbols_ = BindSymbols(*program, request_.inputs);
    for (const std::string& name : request_.outputs) FindForm(model.runnable().outputs(), name, "output");
  }

  // A guess at scratch memory is no reason to refuse a run, since the meter charges what it really takes.
  void TrimGuess(const Model& model, int64_t own) {
    const std::optional<Program>& program = model.description().program;
    if (!program || model.device() != kHost) return;
    if (size_->host_bytes() + own <= services_.registry.RoomFor(model, kHost)) return;
    const ProgramFootprint footprint(*program, symbols_);
    size_->tensors -= footprint.tensors - footprint.certain;
  }

  const std::string& batch_symbol() const { return model_->description().batch_symbol; }
  int64_t rows() const { return symbols_.at(batch_symbol()); }

  void Invite(InferJob& other, Run& run) const {
    if (batch_symbol().empty() || alone_ || other.alone_ || rows() == 0 || other.rows() == 0) return;
    SymbolValues joined = other.symbols_;
    joined[batch_symbol()] = run.symbols[batch_symbol()];
    if (joined != run.symbols) return;
    const int64_t most =
        std::min(model_->options().max_batch, model_->description().program->symbols.at(batch_symbol()).most);
    joined[batch_symbol()] += other.rows();
    if (joined[batch_symbol()] > most) return;
    const Program& program = *model_->description().program;
    const std::vector<TensorData> shapes = InputsFor(program, joined);
    if (std::ranges::any_of(program.guards,
                            [&](const std::string& guard) { return BreaksGuard(guard, shapes); }))
      return;
    const ProgramRoom size = services_.programs.Size(*model_, joined, {});
    StepRoom room = ProgramExecutor::RoomFor(*model_, size);
    room[kHost] += size.inputs + size.outputs;
    if (!services_.batcher.Cover(room, run.extension)) return;
    run.jobs.push_back(&other);
    run.symbols = std::move(joined);
    run.size = size;
  }

  static std::vector<TensorData> JoinInputs(const Run& run, int64_t rows) {
    std::vector<TensorData> inputs;
    for (const TensorData& first : run.jobs[0]->request_.inputs) {
      const size_t index = inputs.size();
      TensorData& all = inputs.emplace_back(TensorData{first.name, first.type, first.shape});
      all.shape[0] = rows;
      all.bytes.reserve(ElementCount(all.shape) * SizeOf(all.type));
      for (const InferJob* job : run.jobs) all.bytes += job->request_.inputs[index].bytes;
    }
    return inputs;
  }

  void Execute(const Run& run, bool looping) {
    const bool shared = run.jobs.size() > 1;
    const Reservation copies =
        services_.memory.Charge(Purpose::kRequests, shared ? run.size.inputs + run.size.outputs : 0);
    const std::vector<TensorData> joined =
        shared ? JoinInputs(run, run.symbols.at(batch_symbol())) : std::vector<TensorData>();
    const auto abandoned = [&] {
      return services_.batcher.stopping() ||
             std::ranges::all_of(run.jobs, [](const InferJob* job) { return job->caller_.Cancelled(); });
    };
    const auto before_outputs = [&](int64_t bytes) {
      if (bytes <= run.size.outputs) return;
      if (shared) ballast::Fail(ErrorCode::kUnavailable, "the outputs are larger than the graph says");
      reply_->Grow(kReplyCopies * (bytes - run.size.outputs));
    };
    std::vector<TensorData> outputs = services_.programs.Run(*model_, run.size,
                                                             {.inputs = shared ? joined : request_.inputs,
                                                              .abandoned = abandoned,
                                                              .before_outputs = before_outputs},
                                                             looping);
    if (!shared) {
      outputs_ = std::move(outputs);
      return;
    }
    for (int64_t first = 0; InferJob* job : run.jobs)
      job->TakeRows(outputs, std::exchange(first, first + job->rows()));
  }

  void TakeRows(const std::vector<TensorData>& batch, int64_t first) {
    std::vector<TensorData> outputs;
    for (const TensorData& all : batch) {
      const int64_t row_bytes = ElementCount(std::span(all.shape).subspan(1)) * SizeOf(all.type);
      outputs.push_back(
          {all.name, all.type, all.shape, all.bytes.substr(first * row_bytes, rows() * row_bytes)});
      outputs.back().shape[0] = rows();
    }
    outputs_ = std::move(outputs);
  }

  // After a shared run each tries by itself, so that only the one at fault fails.
  void Fail(const Error& error, bool ran_alone) {
    alone_ = true;
    outputs_.reset();
    if (!ran_alone) return;
    failure_ = services_.batcher.stopping() ? StoppingError() : error;
    const int64_t others =
        services_.memory.Snapshot().committed_for(Lifetime::kRequest) - reply_->bytes() - size_->host_bytes();
    if (error.code() != ErrorCode::kNoRoom) return;
    failure_ =
        others > kMiB
            ? Error(
                  ErrorCode::kUnavailable,
                  Format("the program needs more than its shapes tell, and other requests hold {}; try again",
                         FormatBytes(others)))
            : Error(ErrorCode::kResourceExhausted, error.what());
  }

  JobServices services_;
  InferRequest request_;
  Caller& caller_;
  std::function<void(Inference)> send_;
  Registry::Pending opening_;
  Lease model_;
  SymbolValues symbols_;
  std::optional<ProgramRoom> size_;
  std::unique_ptr<Batcher::Hold> hold_;
  std::shared_ptr<Reservation> reply_;
  bool alone_ = false;
  std::optional<std::vector<TensorData>> outputs_;
  std::optional<Error> failure_;
};

}  // namespace

std::unique_ptr<Job> MakeInferJob(const JobServices& services, InferRequest request, Caller& caller,
                                  std::function<void(Inference)> send) {
  return std::make_unique<InferJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
