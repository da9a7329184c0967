#pragma once

#include "core/nn/backend.h"
#include "core/weights/gpus.h"

namespace ballast {

class GpuBackend final : public Backend {
 public:
  GpuBackend(MemoryManager& memory, Gpu& gpu);

  void WarmUp() override;
  StepRoom RoomFor(const Model& model, const StepSize& size) const override;
  StepResult Run(Model& model, const Batch& batch) override;

 private:
  // Returns the result's rows and its scores, each end to end.
  std::array<std::vector<float>, 2> Compute(Model& model, const Batch& batch);

  MemoryManager& memory_;
  Gpu& gpu_;
  Commitment scratch_;
};

}  // namespace ballast
