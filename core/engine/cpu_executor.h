#pragma once

#include "core/engine/executor.h"

namespace ballast {

class CpuExecutor final : public Executor {
 public:
  CpuExecutor(MemoryManager& memory, int threads, bool aten_for_bf16)
      : memory_(memory), threads_(threads), aten_for_bf16_(aten_for_bf16) {}

  void WarmUp() override;
  StepRoom RoomFor(const Model& model, const StepSize& size) const override;
  void Run(Model& model, const Batch& batch, const std::function<void(const Rows&)>& consume) override;

 private:
  int64_t TensorBytes(const Model& model, int64_t tokens, int64_t logit_rows, bool spilled) const;

  MemoryManager& memory_;
  const int threads_;
  const bool aten_for_bf16_;
};

}  // namespace ballast
