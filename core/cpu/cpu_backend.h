#pragma once

#include "core/cpu/cpu_setup.h"
#include "core/nn/backend.h"

namespace ballast {

class CpuBackend final : public Backend {
 public:
  CpuBackend(MemoryManager& memory, const CpuSetup& cpu) : memory_(memory), cpu_(cpu) {}

  void WarmUp() override;
  StepRoom RoomFor(const PlacedNetwork& placed, const StepSize& size) const override;
  StepResult Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) override;

 private:
  MemoryManager& memory_;
  const CpuSetup cpu_;
};

}  // namespace ballast
