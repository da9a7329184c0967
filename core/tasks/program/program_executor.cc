#include "core/tasks/program/program_executor.h"

#include "core/base/log.h"
#include "core/memory/runtime_charge.h"
#include "core/os/process.h"
#include "core/torch/metered_allocator.h"
#include "core/torch/program/interpreter.h"

namespace ballast {

std::unique_ptr<Runnable> ProgramExecutor::Bind(const ModelDescription& description, ProgramWeights& weights,
                                                MemoryManager& memory) {
  if (description.program) return BindExported(*description.program, weights);
  const Reservation code = MakeRoomForCode(memory, description.weight_bytes + description.script->code_bytes);
  return LoadScript(*description.script, memory);
}

ProgramRoom ProgramExecutor::Size(const Model& model, const SymbolValues& symbols,
                                  std::span<const TensorData> inputs) const {
  if (const std::optional<Program>& program = model.description().program)
    return {*program, symbols, threads_};
  int64_t bytes = 0;
  for (const TensorData& input : inputs) bytes += std::ssize(input.bytes);
  return {bytes, threads_};
}

StepRoom ProgramExecutor::RoomFor(const Model& model, const ProgramRoom& size) {
  if (model.device() == kHost) return {{kHost, size.host_bytes()}};
  return {{kHost, size.bytes_beside_gpu()}, {model.device(), size.gpu_bytes()}};
}

std::vector<TensorData> ProgramExecutor::RunOnCpu(Model& model, const ProgramRoom& size,
                                                  const ProgramCall& call, bool looping) {
  const Reservation library = memory_.Charge(Purpose::kActivations, size.library);
  const MeteredScope scope(memory_.Charge(Purpose::kActivations, size.tensors), size.library);
  const PagedWeights::Pass pass(model.placed().paged(), looping);
  try {
    std::vector<TensorData> outputs = model.runnable().Run(call);
    Log(LogLevel::kDebug, "a run of {} was given {} for tensors, and took {} more", Quoted(model.name()),
        FormatBytes(size.tensors), FormatBytes(scope.extended_bytes()));
    return outputs;
  } catch (const Error&) {
    scope.RethrowRefusal();
    throw;
  }
}

std::vector<TensorData> ProgramExecutor::RunOnGpu(Model& model, const ProgramRoom& size, ProgramCall& call,
                                                  bool looping) {
  Gpu& gpu = *gpus_.all()[model.device() - kFirstGpu];
  const Reservation beside = memory_.Charge(Purpose::kActivations, size.bytes_beside_gpu());
  for (bool again = false;; again = true) {
    try {
      const Reservation charge = memory_.Charge(
          Purpose::kActivations, size.gpu_bytes() + gpu.device->traits().scratch_bytes, model.device());
      DeviceWeights& weights = model.placed().on_gpu();
      const DeviceWeights::Pass pass(weights, weights.matrices(), looping);
      int64_t peak = 0;
      const StepScope scope(*gpu.device, peak);
      call.pass = &pass;
      return model.runnable().Run(call);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDeviceFull || again) throw;
      gpu.Shed();
    }
  }
}

std::vector<TensorData> ProgramExecutor::Run(Model& model, const ProgramRoom& size, ProgramCall call,
                                             bool looping) {
  const Reservation code =
      model.runnable().MarkRun()
          ? Reservation()
          : MakeRoomForCode(memory_, model.description().weight_bytes + size.host_bytes());
  std::vector<TensorData> outputs;
  try {
    outputs =
        model.device() == kHost ? RunOnCpu(model, size, call, looping) : RunOnGpu(model, size, call, looping);
  } catch (const Error&) {
    model.placed().Verify();  // A changed file may be what made an operator fail.
    throw;
  }
  model.placed().Verify();
  return outputs;
}

}  // namespace ballast
