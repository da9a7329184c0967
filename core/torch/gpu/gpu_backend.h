#pragma once

#include "core/estimate/gpu_step_bytes.h"
#include "core/nn/backend.h"
#include "core/weights/gpus.h"

namespace ballast {

class GpuBackend final : public Backend {
 public:
  GpuBackend(MemoryManager& memory, Gpu& gpu);

  void WarmUp() override;
  StepRoom RoomFor(const PlacedNetwork& placed, const StepSize& size) const override;
  StepResult Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) override;

 private:
  GpuStepBytes BytesOf(const PlacedNetwork& placed, const StepShape& step) const;

  MemoryManager& memory_;
  Gpu& gpu_;
  Commitment scratch_;
};

}  // namespace ballast
