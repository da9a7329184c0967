#include "core/cpu/cpu_backend.h"

#include "core/base/log.h"
#include "core/cpu/cpu_ops.h"
#include "core/cpu/warm_up.h"
#include "core/estimate/footprint.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/nn/forward.h"
#include "core/tasks/generate/sampler.h"
#include "core/torch/aten_product.h"
#include "core/torch/metered_allocator.h"

namespace ballast {

void CpuBackend::WarmUp() {
  ballast::WarmUp(cpu_.threads, cpu_.bf16);
  Log(LogLevel::kInfo, "computing on {} threads with {}{}", ComputeThreads(), InstructionSetInUse(),
      cpu_.bf16 == Bf16Products::kAten ? ", and ATen for bf16 prompts" : "");
}

StepRoom CpuBackend::RoomFor(const Model& model, const StepSize& size) const {
  return {{kHost, CpuStepBytes(model.description(), cpu_, size)}};
}

void CpuBackend::Run(Model& model, const Batch& batch,
                     const std::function<void(const StepResult&)>& consume) {
  const MeteredScope scope(
      memory_.Charge(Purpose::kActivations, CpuTensorBytes(model.description(), cpu_, std::ssize(batch.ids),
                                                           std::ssize(batch.logit_rows), batch.spilled) +
                                                (batch.adapted.empty() ? 0 : kAdapterStepBytes)));
  ForwardResult result;
  {
    const PagedWeights::Pass pass(model.weights().paged(), batch.more_to_come);
    CpuOps context(model.network(), model.weights(), model.state_layout(), batch, cpu_.bf16);
    result = Forward(context, model.network());
  }
  model.weights().Verify();
  WarnOfExcess(model, scope.extended_bytes());
  consume({result.rows.rows(), result.scores.rows()});
}

}  // namespace ballast
