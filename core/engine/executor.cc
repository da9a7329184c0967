#include "core/engine/executor.h"

#include "core/base/log.h"
#include "core/kernels/parallel.h"
#include "core/models/forward.h"
#include "core/plan/footprint.h"
#include "core/tensor/aten_product.h"
#include "core/tensor/cpu_context.h"
#include "core/tensor/metered_allocator.h"

namespace ballast {

int64_t Executor::BytesFor(const Model& model, int64_t tokens) const {
  const bool aten =
      aten_for_bf16_ && model.weights().dtype() == DType::kBF16 && tokens >= AtenProduct::kLeastTokens;
  // oneDNN may repack a slice, and takes scratch memory for each thread.
  const int64_t library =
      aten ? std::min(kSliceBytes, model.weights().stored_bytes()) + ComputeThreads() * kMiB : 0;
  return StepBytes(model.plan(), tokens, model.plan().generates() ? 1 : 0) + library;
}

void Executor::Run(Model& model, const Batch& batch, bool looping,
                   const std::function<void(const Rows&)>& consume) {
  const MeteredScope scope(memory_.Charge(Purpose::kActivations, BytesFor(model, std::ssize(batch.ids))));
  Activation result;
  {
    const PagedWeights::Pass pass(model.weights().paged(), looping);
    CpuContext context(model.plan(), model.weights(), batch, aten_for_bf16_);
    result = Forward(context, model.plan());
  }
  model.weights().Verify();
  if (scope.extended_bytes() > 0) {
    Log(LogLevel::kWarning, "a step of {} needed {} more than was reserved for it", Quoted(model.name()),
        FormatBytes(scope.extended_bytes()));
  }
  consume(result.rows());
}

}  // namespace ballast
