#pragma once

#include "core/estimate/gpu_step_bytes.h"
#include "core/loader/torch_library.h"
#include "core/nn/backend.h"
#include "core/torch/gpu/gpu_step.h"
#include "core/weights/gpus.h"

namespace ballast {

class GpuBackend final : public Backend {
 public:
  GpuBackend(MemoryManager& memory, Gpu& gpu, const GpuSetup& setup);

  void WarmUp() override;
  StepRoom RoomFor(const PlacedNetwork& placed, const StepSize& size) const override;
  int64_t LongestStep(const WeightStore& weights) const override;
  StepResult Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) override;

 private:
  GpuStepBytes BytesOf(const PlacedNetwork& placed, const StepShape& step) const;
  // Whether a step is worth sending as graphs. Call it within the pass.
  bool Defers(const WeightStore& weights, const Batch& batch) const;

  MemoryManager& memory_;
  Gpu& gpu_;
  const GpuSetup setup_;
  Commitment scratch_;
  GpuTools tools_;
};

}  // namespace ballast
