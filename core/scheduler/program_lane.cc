#include "core/scheduler/program_lane.h"

#include <algorithm>
#include <utility>

#include "core/catalog/exported/guards.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/estimate/footprint.h"

namespace ballast {
namespace {

std::vector<TensorData> JoinInputs(std::span<const ProgramWork* const> parts) {
  std::vector<TensorData> inputs;
  for (const TensorData& first : parts[0]->inputs) {
    const size_t index = inputs.size();
    TensorData& all = inputs.emplace_back(TensorData{first.name, first.type, first.shape});
    all.shape[0] = 0;
    for (const ProgramWork* part : parts) all.shape[0] += part->rows();
    all.bytes.reserve(ElementCount(all.shape) * SizeOf(all.type));
    for (const ProgramWork* part : parts) all.bytes += part->inputs[index].bytes;
  }
  return inputs;
}

std::vector<TensorData> CopyRows(const std::vector<TensorData>& tensors, int64_t first, int64_t count) {
  std::vector<TensorData> copies;
  for (const TensorData& all : tensors) {
    const int64_t row_bytes = ElementCount(std::span(all.shape).subspan(1)) * SizeOf(all.type);
    copies.push_back({all.name, all.type, all.shape, all.bytes.substr(first * row_bytes, count * row_bytes)});
    copies.back().shape[0] = count;
  }
  return copies;
}

}  // namespace

// One run of a program, on the inputs of one request or more.
class ProgramLane::Step final : public PlannedStep {
 public:
  Step(ProgramRunner& programs, MemoryManager& memory, const ProgramWork& first,
       const std::atomic<bool>& stopping)
      : PlannedStep(stopping),
        programs_(programs),
        memory_(memory),
        parts_{&first},
        symbols_(first.symbols),
        size_(first.size) {}

  const SymbolValues& symbols() const { return symbols_; }
  const ProgramRoom& size() const { return size_; }
  // The `symbols` and the `size` are those of the whole run, with that part in it.
  void Add(const ProgramWork& part, SymbolValues symbols, const ProgramRoom& size) {
    parts_.push_back(&part);
    symbols_ = std::move(symbols);
    size_ = size;
  }
  void ExpectAnother() { looping_ = true; }
  std::vector<TensorData> TakeOutputs(size_t part) { return std::move(outputs_[part]); }

 private:
  void Compute() override {
    if (parts_.size() == 1) {
      RunAlone();
    } else {
      RunJoined();
    }
  }

  void RunAlone() {
    const ProgramWork& work = *parts_[0];
    outputs_.push_back(Call(work.inputs, [&](int64_t bytes) {
      if (bytes > size_.outputs) work.reply->Grow(kReplyCopies * (bytes - size_.outputs));
    }));
  }

  void RunJoined() {
    const Reservation copies = memory_.Charge(Purpose::kRequests, size_.inputs + size_.outputs);
    const std::vector<TensorData> inputs = JoinInputs(parts_);
    const std::vector<TensorData> outputs = Call(inputs, [this](int64_t bytes) {
      if (bytes > size_.outputs) Fail(ErrorCode::kUnavailable, "the outputs are larger than the graph says");
    });
    int64_t first = 0;
    for (const ProgramWork* part : parts_) {
      outputs_.push_back(CopyRows(outputs, first, part->rows()));
      first += part->rows();
    }
  }

  std::vector<TensorData> Call(std::span<const TensorData> inputs,
                               std::function<void(int64_t)> before_outputs) {
    return programs_.Run(*parts_[0]->model, size_,
                         {.inputs = inputs,
                          .abandoned = [this] { return Abandoned(); },
                          .before_outputs = std::move(before_outputs)},
                         looping_);
  }

  ProgramRunner& programs_;
  MemoryManager& memory_;
  std::vector<const ProgramWork*> parts_;
  SymbolValues symbols_;
  ProgramRoom size_;
  bool looping_ = false;
  std::vector<std::vector<TensorData>> outputs_;  // Each part's.
};

int64_t ProgramWork::rows() const {
  const std::string& batch_symbol = model->description().batch_symbol();
  return batch_symbol.empty() ? 0 : symbols.at(batch_symbol);
}

ProgramJob::~ProgramJob() {
  if (!lane_) return;
  lane_->Leave(*this);
  work_->model->Rest();
}

Lane* ProgramJob::lane() { return lane_.get(); }

void ProgramJob::Enter(Lanes& lanes, ProgramWork work) {
  work_ = std::make_unique<const ProgramWork>(std::move(work));
  lane_ = lanes.OfProgram(*work_->model);
  lane_->Enter(*this);
}

Job::Progress ProgramJob::Advance() {
  if (failure_) throw Error(*failure_);
  if (!outputs_) return Progress::kWantsStep;
  Deliver(std::move(*outputs_));
  return Progress::kDone;
}

ProgramLane::ProgramLane(Lanes& lanes) : lanes_(lanes), room_(lanes.step_memory()) {}

ProgramLane::~ProgramLane() = default;

int64_t ProgramLane::CostOfNext(std::span<Job* const> ready) const {
  std::vector<ProgramJob*> order = MembersAmong(ready);
  Turns(turns_).Arrange(order, PartyOf);
  const ProgramWork& work = order[0]->work();
  return ProgramRunner::CostOf(*work.model, work.size);
}

Lane::Planned ProgramLane::Plan(std::span<Job* const> ready, const Turn& turn) {
  std::vector<ProgramJob*> order = MembersAmong(ready);
  turns_.Arrange(order, PartyOf);
  ProgramJob& first = *order[0];
  const Model& model = *first.work().model;
  if (!room_.Cover(ProgramRunner::RoomFor(model, first.work().size))) {
    room_.Clear();
    return {};
  }
  step_ = std::make_unique<Step>(lanes_.programs(), lanes_.memory(), first.work(), turn.stopping);
  step_->AddCaller(first.caller_);
  jobs_ = {&first};
  turns_.Take(PartyOf(first));
  if (!first.runs_alone_ && first.work().rows() > 0) {
    for (ProgramJob* job : std::span(order).subspan(1)) {
      try {
        Invite(*job);
      } catch (...) {
        job->runs_alone_ = true;  // Its own shapes have been sized, though the joined ones cannot be.
      }
    }
  }
  if (jobs_.size() < order.size()) step_->ExpectAnother();
  lanes_.CountStep(std::ssize(jobs_));
  return {.step = step_.get(), .cost = ProgramRunner::CostOf(model, step_->size())};
}

void ProgramLane::Invite(ProgramJob& job) {
  const ProgramWork& work = job.work();
  if (job.runs_alone_ || work.rows() == 0) return;
  const Model& model = *work.model;
  const Program& program = *model.description().program();
  const std::string& batch_symbol = model.description().batch_symbol();

  // Every other dimension must be the same.
  SymbolValues joined = work.symbols;
  joined[batch_symbol] = step_->symbols().at(batch_symbol);
  if (joined != step_->symbols()) return;
  joined[batch_symbol] += work.rows();
  if (joined[batch_symbol] > std::min(model.options().max_batch, program.symbols.at(batch_symbol).most))
    return;
  const std::vector<TensorData> shapes = InputsFor(program, joined);
  if (std::ranges::any_of(program.guards,
                          [&](const std::string& guard) { return BreaksGuard(guard, shapes); }))
    return;

  ProgramRoom size = lanes_.programs().Size(model, joined, {});
  size.UseThreads(step_->size().threads);
  StepRoom room = ProgramRunner::RoomFor(model, size);
  room[kHost] += size.inputs + size.outputs;
  if (!room_.Cover(room)) return;
  step_->Add(work, std::move(joined), size);
  step_->AddCaller(job.caller_);
  jobs_.push_back(&job);
}

void ProgramLane::Commit() {
  for (size_t part = 0; part < jobs_.size(); ++part) {
    ProgramJob& job = *jobs_[part];
    if (!step_->failure()) {
      job.outputs_ = step_->TakeOutputs(part);
    } else if (jobs_.size() == 1) {
      job.failure_ = step_->failure();
    } else {
      job.runs_alone_ = true;  // So that only the one at fault fails.
    }
  }
  step_ = nullptr;
  room_.Clear();
  jobs_.clear();
}

}  // namespace ballast
