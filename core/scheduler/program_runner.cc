#include "core/scheduler/program_runner.h"

#include <utility>

#include "core/base/arithmetic.h"
#include "core/memory/runtime_charge.h"
#include "core/nn/step_bracket.h"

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

// A graph does not say what its operators cost. This takes it for a transformer of about 1,000 channels,
// whose tensors take 16 KiB for each token. A wrong guess changes only which steps may pass which.
int64_t ProgramRunner::CostOf(const Model& model, const ProgramRoom& size) {
  constexpr int64_t kBytesPerToken = 16 * kKiB;
  const int64_t parameters = std::max(model.description().weight_bytes / 4, kMiB);
  return SaturatingMul(parameters, std::max<int64_t>(size.tensors / kBytesPerToken, 8));
}

std::vector<TensorData> ProgramRunner::Run(Model& model, const ProgramRoom& size, ProgramCall call,
                                           bool looping) {
  Runnable& runnable = model.runnable();
  const Reservation code =
      runnable.MarkRun() ? Reservation()
                         : MakeRoomForCode(memory_, model.description().weight_bytes + size.host_bytes());
  const bool on_cpu = model.device() == kHost;
  StepBracket bracket(
      memory_, model.weights(),
      {.tensors = on_cpu ? size.tensors : size.gpu_bytes(),
       .beside = on_cpu ? size.library : size.bytes_beside_gpu(),
       .pass = {.looping = looping},
       .open_arena =
           [&](Reservation tensors) { return runnable.OpenArena(std::move(tensors), size.library); },
       .guessed = true,
       .repeatable = true});
  call.threads = size.threads;
  std::vector<TensorData> outputs;
  bracket.Run([&] { outputs = runnable.Run(call); });
  return outputs;
}

}  // namespace ballast
