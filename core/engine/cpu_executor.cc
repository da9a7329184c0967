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
  ballast::WarmUp(threads_, aten_for_bf16_);
  Log(LogLevel::kInfo, "computing on {} threads with {}{}", ComputeThreads(), AvailableInstructionSets()[0],
      aten_for_bf16_ ? ", and ATen for bf16 prompts" : "");
}

StepRoom CpuExecutor::RoomFor(const Model& model, const StepSize& size) const {
  const Plan& plan = model.plan();
  return {{kHost, plan.generates()
                      ? TensorBytes(model, size.tokens, size.jobs, true) + SamplerBytes(plan.vocabulary)
                      : TensorBytes(model, size.tokens, 0, false)}};
}

int64_t CpuExecutor::TensorBytes(const Model& model, int64_t tokens, int64_t logit_rows, bool spilled) const {
  const bool aten =
      aten_for_bf16_ && model.weights().dtype() == DType::kBF16 && tokens >= AtenProduct::kLeastTokens;
  // oneDNN may repack a slice, and takes scratch memory for each thread.
  const int64_t library =
      aten ? std::min(kSliceBytes, model.weights().stored_bytes()) + (4 + ComputeThreads()) * kMiB : 0;
  const StateShape shape = model.state_shape();
  const int64_t staging =
      spilled ? shape.staged_slabs() * shape.slab_bytes + 8 * tokens * model.plan().heads : 0;
  return StepBytes(model.plan(), tokens, logit_rows) + library + staging;
}

void CpuExecutor::Run(Model& model, const Batch& batch, const std::function<void(const Rows&)>& consume) {
  const MeteredScope scope(
      memory_.Charge(Purpose::kActivations,
                     TensorBytes(model, std::ssize(batch.ids), std::ssize(batch.logit_rows), batch.spilled)));
  Activation result;
  {
    const PagedWeights::Pass pass(model.weights().paged(), batch.more_to_come);
    CpuContext context(model.plan(), model.weights(), model.state_layout(), batch, aten_for_bf16_);
    result = Forward(context, model.plan());
  }
  model.weights().Verify();
  WarnOfExcess(model, scope.extended_bytes());
  consume(result.rows());
}

}  // namespace ballast
