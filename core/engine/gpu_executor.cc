#include "core/engine/gpu_executor.h"

#include "core/base/log.h"
#include "core/engine/sampler.h"
#include "core/models/forward.h"
#include "core/tensor/aten_context.h"
#include "core/tensor/device_errors.h"
#include "core/tensor/gpu_warm_up.h"

namespace ballast {
namespace {

class StepScope {
 public:
  StepScope(Accelerator& device, int64_t& peak) : device_(device), peak_(peak) { device_.BeginStep(); }
  StepScope(const StepScope&) = delete;
  StepScope& operator=(const StepScope&) = delete;
  ~StepScope() { peak_ = device_.EndStep(); }

 private:
  Accelerator& device_;
  int64_t& peak_;
};

}  // namespace

GpuExecutor::GpuExecutor(MemoryManager& memory, Gpu& gpu)
    : memory_(memory),
      gpu_(gpu),
      scratch_(memory.Commit(Tenure::kStanding, gpu.device->traits().scratch_bytes, gpu.device->id())) {}

void GpuExecutor::WarmUp() { ballast::WarmUp(*gpu_.device); }

StepRoom GpuExecutor::RoomFor(const Model& model, const StepSize& size) const {
  const Plan& plan = model.plan();
  const int64_t logit_rows = plan.generates() ? size.jobs : 0;
  return {{kHost, AtenContext::HostBytes(plan, model.state_shape(), size.tokens, logit_rows) +
                      (plan.generates() ? SamplerBytes(plan.vocabulary) : 0)},
          {model.device(), AtenContext::DeviceBytes(plan, model.weights(), model.state_layout(), size.tokens,
                                                    logit_rows, size.longest)}};
}

std::vector<float> GpuExecutor::Compute(Model& model, const Batch& batch) {
  const Plan& plan = model.plan();
  int64_t longest = 0;
  for (const Segment& segment : batch.segments)
    longest = std::max(longest, segment.state == nullptr ? 0 : segment.state->size());
  const int64_t bytes =
      AtenContext::DeviceBytes(plan, model.weights(), model.state_layout(), std::ssize(batch.ids),
                               std::ssize(batch.logit_rows), longest);
  const Reservation charge = memory_.Charge(Purpose::kActivations, bytes + scratch_.bytes(), model.device());

  DeviceWeights& weights = model.weights().on_gpu();
  const bool skips_head = plan.generates() && batch.logit_rows.empty();
  std::vector<float> result;
  int64_t peak = 0;
  {
    const DeviceWeights::Pass pass(weights, weights.matrices() - (skips_head ? 1 : 0), batch.more_to_come);
    const StepScope scope(*gpu_.device, peak);
    result = OnDevice([&] {
      AtenContext context(plan, model.weights(), pass, model.state_layout(), batch);
      return context.Download(Forward(context, plan));
    });
  }
  WarnOfExcess(model, peak - charge.bytes());
  return result;
}

void GpuExecutor::Run(Model& model, const Batch& batch, const std::function<void(const Rows&)>& consume) {
  const Plan& plan = model.plan();
  const Reservation charge = memory_.Charge(
      Purpose::kActivations,
      AtenContext::HostBytes(plan, model.state_shape(), std::ssize(batch.ids), std::ssize(batch.logit_rows)));
  std::vector<float> result;
  try {
    result = Compute(model, batch);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDeviceFull) throw;
    Log(LogLevel::kWarning, "{} ran out of memory within its budget, so its weights are being shed",
        model.device_name());
    gpu_.pager.Shed();
    throw;
  }
  model.weights().Verify();
  const int64_t width = plan.generates() ? plan.vocabulary : plan.hidden;
  consume({result.data(), std::ssize(result) / width, width, width});
}

}  // namespace ballast
