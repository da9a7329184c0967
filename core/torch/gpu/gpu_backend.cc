#include "core/torch/gpu/gpu_backend.h"

#include <c10/core/InferenceMode.h>

#include <memory>
#include <utility>

#include "core/estimate/gpu_step_room.h"
#include "core/nn/step_bracket.h"
#include "core/os/anonymous_buffer.h"
#include "core/torch/device_errors.h"
#include "core/torch/gpu/gpu_warm_up.h"
#include "core/torch/gpu/kernel_checks.h"
#include "core/torch/gpu/kernel_ops.h"
#include "core/torch/gpu/kernel_shortlists.h"
#include "core/torch/tensor_activation.h"
#include "core/weights/adapter_slices.h"

namespace ballast {
namespace {

// What a StepResult points into.
struct StepOutput {
  StepOutput(MemoryManager& memory, WeightStore& weights, StepTerms terms)
      : bracket(memory, weights, std::move(terms)) {}

  StepBracket bracket;
  AnonymousBuffer rows;
  AnonymousBuffer scores;
};

// The rows have their values after the ring's next Await(), in `memory`, which it makes.
Rows QueueDownload(GpuStep& step, const Activation& x, std::span<const Shortlist> shortlists,
                   AnonymousBuffer& memory) {
  const Rows& sizes = x.rows();
  memory = AnonymousBuffer(sizes.count * sizes.width * int64_t{sizeof(float)});
  const Rows rows{reinterpret_cast<float*>(memory.data()), sizes.count, sizes.width, sizes.width};
  if (!step.trusted().Has(gpu::KernelKind::kShortlist)) shortlists = {};
  if (rows.data != nullptr) DownloadShortlisted(step, TensorOf(x), shortlists, rows.data);
  return rows;
}

}  // namespace

GpuBackend::GpuBackend(MemoryManager& memory, Gpu& gpu, const GpuSetup& setup)
    : memory_(memory),
      gpu_(gpu),
      setup_(setup),
      scratch_(memory.Commit(Lifetime::kStanding, gpu.device->traits().scratch_bytes, gpu.device->id())),
      tools_(*gpu.device, memory) {}

void GpuBackend::WarmUp() {
  OnDevice([this] {
    int64_t peak = 0;
    const StepScope scope(*gpu_.device, peak);
    const c10::InferenceMode inference;
    ballast::WarmUp(*gpu_.device);
    if (setup_.own_kernels && tools_.queue) CheckKernels(tools_, memory_);
  });
}

// ATen's own norms and elementwise kernels may round a row differently in a larger tensor.
int64_t GpuBackend::LongestStep(const WeightStore& /*weights*/) const {
  return tools_.trusted.all ? kLongestGpuStepTokens : kStepTokens;
}

// Streaming orders each product among its uploads, and a mixture waits for the host in each layer.
bool GpuBackend::Defers(const WeightStore& weights, const Batch& batch) const {
  const bool decodes = batch.segments.front().state != nullptr && batch.ids.size() == batch.segments.size();
  return tools_.trusted.graphs && decodes && batch.ids.size() <= gpu::kMostProductTokens && !batch.spilled &&
         weights.rests_on_gpu() && weights.layout().mixtures.empty();
}

GpuStepBytes GpuBackend::BytesOf(const PlacedNetwork& placed, const StepShape& step) const {
  return {placed.network,
          {gpu_.device->traits().AttentionType(placed.gpu_dtype), placed.state.kv_dtype(),
           placed.expanded_weights},
          step};
}

StepRoom GpuBackend::RoomFor(const PlacedNetwork& placed, const StepSize& size) const {
  return GpuStepRoom(placed, size, gpu_.device->id(), gpu_.device->traits().AttentionType(placed.gpu_dtype));
}

StepResult GpuBackend::Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) {
  const Network& network = placed.network;
  const GpuStepBytes bytes = BytesOf(placed, batch.shape());
  for (const AdaptedRows& rows : batch.adapted) {
    const DevicePager::Step driving = weights.DriveGpu();
    rows.adapter->mirror->Fill(batch.more_to_come);
  }
  const auto output = std::make_shared<StepOutput>(
      memory_, weights,
      StepTerms{.tensors = bytes.on_gpu + (batch.adapted.empty() ? 0 : kAdapterStepBytes),
                .beside = bytes.on_host,
                .pass = {.looping = batch.more_to_come,
                         .skips_head = network.generates() && batch.logit_rows.empty()}});
  StepResult downloaded{.memory = output};
  output->bracket.Run([&] {
    OnDevice([&] {
      const c10::InferenceMode inference;
      GpuStep step(tools_, weights.gpu_dtype(), Defers(weights, batch));
      KernelOps ops(weights, batch, step);
      const ForwardResult result = network.Forward(ops);
      downloaded.rows = QueueDownload(step, result.rows, batch.shortlists, output->rows);
      downloaded.scores = QueueDownload(step, result.scores, {}, output->scores);
      step.Flush();
      step.ring().Await();
    });
  });
  return downloaded;
}

}  // namespace ballast
