#include "core/scheduler/program_runner.h"

#include "core/base/log.h"
#include "core/memory/runtime_charge.h"

namespace ballast {

ProgramRoom ProgramRunner::Size(const Model& model, const SymbolValues& symbols,
                                std::span<const TensorData> inputs) const {
  if (const Program* program = model.description().program()) return {*program, symbols, threads_};
  int64_t bytes = 0;
  for (const TensorData& input : inputs) bytes += std::ssize(input.bytes);
  return {bytes, threads_};
}

StepRoom ProgramRunner::RoomFor(const Model& model, const ProgramRoom& size) {
  if (model.device() == kHost) return {{kHost, size.host_bytes()}};
  return {{kHost, size.bytes_beside_gpu()}, {model.device(), size.gpu_bytes()}};
}

std::vector<TensorData> ProgramRunner::RunOnCpu(Model& model, const ProgramRoom& size,
                                                const ProgramCall& call, bool looping) {
  const Reservation library = memory_.Charge(Purpose::kActivations, size.library);
  const std::unique_ptr<Arena> arena =
      model.runnable().OpenArena(memory_.Charge(Purpose::kActivations, size.tensors), size.library);
  const Arena::Use use(*arena);
  const PagedWeights::Pass pass(model.weights().paged(), looping);
  try {
    std::vector<TensorData> outputs = model.runnable().Run(call);
    Log(LogLevel::kDebug, "a run of {} was given {} for tensors, and took {} more", Quoted(model.name()),
        FormatBytes(size.tensors), FormatBytes(arena->extended_bytes()));
    return outputs;
  } catch (const Error&) {
    arena->RethrowRefusal();
    throw;
  }
}

std::vector<TensorData> ProgramRunner::RunOnGpu(Model& model, const ProgramRoom& size, ProgramCall& call,
                                                bool looping) {
  Accelerator& gpu = *model.weights().gpu();
  const Reservation beside = memory_.Charge(Purpose::kActivations, size.bytes_beside_gpu());
  for (bool again = false;; again = true) {
    try {
      const Reservation charge = memory_.Charge(
          Purpose::kActivations, size.gpu_bytes() + gpu.traits().scratch_bytes, model.device());
      DeviceWeights& weights = model.weights().on_gpu();
      const DeviceWeights::Pass pass(weights, weights.matrices(), looping);
      int64_t peak = 0;
      const StepScope scope(gpu, peak);
      call.pass = &pass;
      return model.runnable().Run(call);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kDeviceFull || again) throw;
      model.weights().ShedGpu();
    }
  }
}

std::vector<TensorData> ProgramRunner::Run(Model& model, const ProgramRoom& size, ProgramCall call,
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
    model.weights().Verify();  // A changed file may be what made an operator fail.
    throw;
  }
  model.weights().Verify();
  return outputs;
}

}  // namespace ballast
