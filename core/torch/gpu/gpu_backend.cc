#include "core/torch/gpu/gpu_backend.h"

#include <memory>
#include <utility>
#include <vector>

#include "core/estimate/gpu_step_room.h"
#include "core/nn/step_bracket.h"
#include "core/torch/device_errors.h"
#include "core/torch/gpu/aten_ops.h"
#include "core/torch/gpu/gpu_warm_up.h"
#include "core/weights/adapter_slices.h"

namespace ballast {
namespace {

struct GpuStep {
  GpuStep(MemoryManager& memory, WeightStore& weights, StepTerms terms)
      : bracket(memory, weights, std::move(terms)) {}

  StepBracket bracket;
  std::vector<float> rows;
  std::vector<float> scores;
};

}  // namespace

GpuBackend::GpuBackend(MemoryManager& memory, Gpu& gpu)
    : memory_(memory),
      gpu_(gpu),
      scratch_(memory.Commit(Lifetime::kStanding, gpu.device->traits().scratch_bytes, gpu.device->id())) {}

void GpuBackend::WarmUp() { ballast::WarmUp(*gpu_.device); }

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
  const auto step = std::make_shared<GpuStep>(
      memory_, weights,
      StepTerms{.tensors = bytes.on_gpu + (batch.adapted.empty() ? 0 : kAdapterStepBytes),
                .beside = bytes.on_host,
                .pass = {.looping = batch.more_to_come,
                         .skips_head = network.generates() && batch.logit_rows.empty()}});
  step->bracket.Run([&] {
    OnDevice([&] {
      AtenOps ops(weights, batch);
      const ForwardResult result = network.Forward(ops);
      step->rows = ops.Download(result.rows);
      step->scores = ops.Download(result.scores);
    });
  });
  const int64_t scored = ScoresTokens(network.task) ? std::ssize(batch.ids) : std::ssize(batch.segments);
  const int64_t width = network.generates() ? network.vocabulary : network.hidden;
  return {{step->rows.data(), std::ssize(step->rows) / width, width, width},
          {step->scores.data(), scored, network.labels(), network.labels()},
          step};
}

}  // namespace ballast
