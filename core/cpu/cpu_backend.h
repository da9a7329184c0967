#pragma once

#include "core/cpu/cpu_setup.h"
#include "core/nn/backend.h"

namespace ballast {

class CpuBackend final : public Backend {
 public:
  CpuBackend(MemoryManager& memory, const CpuSetup& cpu) : memory_(memory), cpu_(cpu) {}

  void WarmUp() override;
  StepRoom RoomFor(const PlacedNetwork& placed, const StepSize& size) const override;
  // A step of a mixture's prefill reads nearly all its absent experts, however many tokens it has.
  int64_t LongestStep(const WeightStore& weights) const override {
    return weights.lacks_experts() ? kLongestStepTokens : kStepTokens;
  }
  StepResult Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) override;

 private:
  MemoryManager& memory_;
  const CpuSetup cpu_;
};

}  // namespace ballast
