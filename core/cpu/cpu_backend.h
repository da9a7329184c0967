#pragma once

#include "core/nn/backend.h"

namespace ballast {

class CpuBackend final : public Backend {
 public:
  CpuBackend(MemoryManager& memory, const CpuSetup& cpu) : memory_(memory), cpu_(cpu) {}

  void WarmUp() override;
  StepRoom RoomFor(const Model& model, const StepSize& size) const override;
  StepResult Run(Model& model, const Batch& batch) override;

 private:
  MemoryManager& memory_;
  const CpuSetup cpu_;
};

}  // namespace ballast
