#include "core/engine/cpu_executor.h"

#include "core/base/log.h"
#include "core/engine/sampler.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/parallel.h"
#include "core/models/forward.h"
#include "core/plan/footprint.h"
#include "core/tensor/aten_product.h"
#include "core/tensor/cpu_context.h"
#include "core/tensor/metered_allocator.h"
#include "core/tensor/warm_up.h"

namespace ballast {

void CpuExecutor::WarmUp() {
  ballast::WarmUp(cpu_.threads, cpu_.bf16);
  Log(LogLevel::kInfo, "computing on {} threads with {}{}", ComputeThreads(), InstructionSetInUse(),
      cpu_.bf16 == Bf16Products::kAten ? ", and ATen for bf16 prompts" : "");
}

StepRoom CpuExecutor::RoomFor(const Model& model, const StepSize& size) const {
  return {{kHost, CpuStepBytes(model.blueprint(), cpu_, size)}};
}

void CpuExecutor::Run(Model& model, const Batch& batch,
                      const std::function<void(const StepResult&)>& consume) {
  const MeteredScope scope(
      memory_.Charge(Purpose::kActivations, CpuTensorBytes(model.blueprint(), cpu_, std::ssize(batch.ids),
                                                           std::ssize(batch.logit_rows), batch.spilled) +
                                                (batch.adapted.empty() ? 0 : kAdapterStepBytes)));
  ForwardResult result;
  {
    const PagedWeights::Pass pass(model.weights().paged(), batch.more_to_come);
    CpuContext context(model.plan(), model.weights(), model.state_layout(), batch, cpu_.bf16);
    result = Forward(context, model.plan());
  }
  model.weights().Verify();
  WarnOfExcess(model, scope.extended_bytes());
  consume({result.rows.rows(), result.scores.rows()});
}

}  // namespace ballast
