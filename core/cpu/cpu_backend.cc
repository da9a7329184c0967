#include "core/cpu/cpu_backend.h"

#include "core/base/log.h"
#include "core/cpu/cpu_ops.h"
#include "core/cpu/warm_up.h"
#include "core/estimate/footprint.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/memory/step_arena.h"
#include "core/nn/forward.h"

namespace ballast {

void CpuBackend::WarmUp() {
  ballast::WarmUp(cpu_.threads, cpu_.bf16);
  Log(LogLevel::kInfo, "computing on {} threads with {}", ComputeThreads(), InstructionSetInUse());
}

StepRoom CpuBackend::RoomFor(const Model& model, const StepSize& size) const {
  return {{kHost, CpuStepBytes(model.description(), cpu_, size)}};
}

StepResult CpuBackend::Run(Model& model, const Batch& batch) {
  struct Held {
    explicit Held(Reservation reservation) : arena(std::move(reservation)) {}
    StepArena arena;
    ForwardResult result;
  };
  const auto held = std::make_shared<Held>(
      memory_.Charge(Purpose::kActivations, CpuTensorBytes(model.description(), cpu_, std::ssize(batch.ids),
                                                           std::ssize(batch.logit_rows), batch.spilled) +
                                                (batch.adapted.empty() ? 0 : kAdapterStepBytes)));
  {
    const Arena::Use use(held->arena);
    const PagedWeights::Pass pass(model.weights().paged(), batch.more_to_come);
    CpuOps context(model.network(), model.weights(), model.state_layout(), batch, cpu_.bf16);
    held->result = Forward(context, model.network());
  }
  model.weights().Verify();
  WarnOfExcess(model, held->arena.extended_bytes());
  return {held->result.rows.rows(), held->result.scores.rows(), held};
}

}  // namespace ballast
