#include "core/tasks/program/infer_job.h"

#include <algorithm>
#include <utility>

#include "core/catalog/exported/program_footprint.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/estimate/footprint.h"
#include "core/scheduler/program_lane.h"
#include "core/tasks/request_checks.h"

namespace ballast {
namespace {

class InferJob final : public ProgramJob {
 public:
  InferJob(const JobServices& services, InferRequest request, Caller& caller,
           std::function<void(Inference)> send)
      : ProgramJob(caller), services_(services), request_(std::move(request)), send_(std::move(send)) {}

  Admission Start(bool its_turn) override {
    Lease model = AcquireKind(services_.registry, request_.model, ModelKind::kProgram, opening_);
    if (!model) return Admission::kAwaitsLoad;
    SymbolValues symbols = Validate(*model);
    ProgramRoom size = services_.lanes.programs().Size(*model, symbols, request_.inputs);
    const int64_t own = kKiB * (4 + std::ssize(model->runnable().outputs())) + kReplyCopies * size.outputs +
                        (request_.made_up ? size.inputs : 0);
    if (model->device() == kHost) Fit(*model, symbols, services_.registry.RoomFor(*model, kHost) - own, size);
    const StepRoom step = ProgramRunner::RoomFor(*model, size);
    RequireRoom(services_, *model, step, own,
                Format("running model {} on these inputs", Quoted(model->name())), "send smaller ones, or ");
    demand_ = DemandOf(services_, *model, step, own, /*steps=*/1);
    if (!its_turn) return Admission::kNeedsRoom;

    StepMemory::Hold hold = services_.lanes.step_memory().Keep(step);
    auto reply =
        std::make_shared<Reservation>(services_.memory.Reserve(Purpose::kRequests, Lifetime::kRequest, own));
    caller_.HoldReply(reply);
    hold_ = std::move(hold);
    for (TensorData& input : request_.inputs)
      input.bytes.resize(ElementCount(input.shape) * SizeOf(input.type));
    Enter(services_.lanes, {std::move(model), request_.inputs, std::move(symbols), size, std::move(reply)});
    return Admission::kStarted;
  }

  std::optional<int64_t> committed_bytes() const override {
    return work().reply->bytes() + work().size.host_bytes();
  }

 private:
  // Returns the values of an exported program's symbols.
  SymbolValues Validate(const Model& model) {
    const Program* program = model.description().program();
    if (request_.made_up) {
      if (program == nullptr)
        FailFile("TorchScript has no shapes to make a request from; export the model with torch.export");
      SymbolValues symbols = ChooseSymbols(*program, request_.made_up->batch, request_.made_up->length);
      request_.inputs = InputsFor(*program, symbols);
      return symbols;
    }
    std::erase_if(request_.inputs,
                  [](const TensorData& input) { return input.type == ElementType::kUnknown; });
    ArrangeInputs(model.runnable().inputs(), request_.inputs);
    if (program == nullptr) return {};
    SymbolValues symbols = BindSymbols(*program, request_.inputs);
    for (const std::string& name : request_.outputs) FindForm(model.runnable().outputs(), name, "output");
    return symbols;
  }

  // Neither the number of threads nor a guess at scratch memory is a reason to refuse a run. The meter
  // charges what it really takes.
  static void Fit(const Model& model, const SymbolValues& symbols, int64_t room, ProgramRoom& size) {
    const Program* program = model.description().program();
    if (program != nullptr && size.least_host_bytes() > room) {
      const ProgramFootprint footprint(*program, symbols);
      size.tensors -= footprint.tensors - footprint.certain;
    }
    size.FitThreads(room);
  }

  // As the estimator takes it, with one length for every dimension but the batch.
  Workload RunSize() const {
    Workload workload;
    for (const auto& [symbol, value] : work().symbols) {
      if (symbol == work().model->description().batch_symbol()) {
        workload.batch = value;
      } else {
        workload.length = std::max(workload.length.value_or(1), value);
      }
    }
    return workload;
  }

  void Deliver(std::vector<TensorData> outputs) override {
    const Model& model = *work().model;
    services_.advisor.Review(caller_, model, RunSize());
    Inference result{.version = model.folder().version};
    if (!model.description().batch_symbol().empty()) result.rows = work().rows();
    std::vector<TensorForm> forms;
    forms.reserve(outputs.size());
    for (const TensorData& output : outputs) forms.push_back({output.name});
    for (const std::string& name : request_.outputs) {
      if (std::ranges::count(result.outputs, name, &TensorData::name) == 0)
        result.outputs.push_back(std::move(outputs[FindForm(forms, name, "output")]));
    }
    if (request_.outputs.empty()) result.outputs = std::move(outputs);
    send_(std::move(result));
  }

  JobServices services_;
  InferRequest request_;
  std::function<void(Inference)> send_;
  Registry::Pending opening_;
  StepMemory::Hold hold_;
};

}  // namespace

std::unique_ptr<Job> MakeInferJob(const JobServices& services, InferRequest request, Caller& caller,
                                  std::function<void(Inference)> send) {
  return std::make_unique<InferJob>(services, std::move(request), caller, std::move(send));
}

}  // namespace ballast
