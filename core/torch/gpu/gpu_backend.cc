#include "core/torch/gpu/gpu_backend.h"

#include "core/base/log.h"
#include "core/nn/forward.h"
#include "core/tasks/generate/sampler.h"
#include "core/torch/device_errors.h"
#include "core/torch/gpu/aten_ops.h"
#include "core/torch/gpu/gpu_warm_up.h"

namespace ballast {
namespace {

int64_t TensorBytes(const Model& model, int64_t tokens, int64_t logit_rows, int64_t longest) {
  const DType attention = model.weights().gpu()->traits().AttentionType(model.description().gpu_dtype());
  return GpuTensorBytes(model.description(), attention, tokens, logit_rows, longest);
}

}  // namespace

GpuBackend::GpuBackend(MemoryManager& memory, Gpu& gpu)
    : memory_(memory),
      gpu_(gpu),
      scratch_(memory.Commit(Lifetime::kStanding, gpu.device->traits().scratch_bytes, gpu.device->id())) {}

void GpuBackend::WarmUp() { ballast::WarmUp(*gpu_.device); }

StepRoom GpuBackend::RoomFor(const Model& model, const StepSize& size) const {
  const Network& network = model.network();
  const int64_t logit_rows = network.generates() ? size.jobs : 0;
  return {{kHost, GpuHostBytes(model.description(), size.tokens, logit_rows) +
                      (network.generates() ? SamplerBytes(network.vocabulary) : 0)},
          {model.device(), TensorBytes(model, size.tokens, logit_rows, size.longest)}};
}

std::array<std::vector<float>, 2> GpuBackend::Compute(Model& model, const Batch& batch) {
  const Network& network = model.network();
  int64_t longest = 0;
  for (const Segment& segment : batch.segments)
    longest = std::max(longest, segment.state == nullptr ? 0 : segment.state->size());
  const int64_t bytes = TensorBytes(model, std::ssize(batch.ids), std::ssize(batch.logit_rows), longest) +
                        (batch.adapted.empty() ? 0 : kAdapterStepBytes);
  const Reservation charge = memory_.Charge(Purpose::kActivations, bytes + scratch_.bytes(), model.device());

  DeviceWeights& weights = model.weights().on_gpu();
  const bool skips_head = network.generates() && batch.logit_rows.empty();
  std::array<std::vector<float>, 2> result;
  int64_t peak = 0;
  {
    const DeviceWeights::Pass pass(weights, weights.matrices() - (skips_head ? 1 : 0), batch.more_to_come);
    const StepScope scope(*gpu_.device, peak);
    result = OnDevice([&] {
      AtenOps context(network, model.weights(), pass, model.state_layout(), batch);
      const ForwardResult forward = Forward(context, network);
      return std::array{context.Download(forward.rows), context.Download(forward.scores)};
    });
  }
  WarnOfExcess(model, peak - charge.bytes());
  return result;
}

StepResult GpuBackend::Run(Model& model, const Batch& batch) {
  const Network& network = model.network();
  const auto held = std::make_shared<std::pair<Reservation, std::array<std::vector<float>, 2>>>();
  auto& [charge, result] = *held;
  charge = memory_.Charge(Purpose::kActivations, GpuHostBytes(model.description(), std::ssize(batch.ids),
                                                              std::ssize(batch.logit_rows)));
  try {
    result = Compute(model, batch);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDeviceFull) gpu_.Shed();
    throw;
  }
  model.weights().Verify();
  const int64_t width = network.generates() ? network.vocabulary : network.hidden;
  return {{result[0].data(), std::ssize(result[0]) / width, width, width},
          {result[1].data(), std::ssize(batch.segments), network.labels(), network.labels()},
          held};
}

}  // namespace ballast
