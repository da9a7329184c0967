#pragma once

#include <cstdint>
#include <functional>

#include "core/kernels/rows.h"
#include "core/schedule/model.h"
#include "core/tensor/stage_context.h"

namespace ballast {

// Runs single steps on the CPU, inside their reservations. Only the scheduler's thread uses it.
class Executor {
 public:
  Executor(MemoryManager& memory, bool aten_for_bf16) : memory_(memory), aten_for_bf16_(aten_for_bf16) {}

  // The most that a step over that many tokens of that many jobs charges, sampling included.
  int64_t RoomFor(const Model& model, int64_t tokens, int64_t jobs) const;

  // Hands the result to `consume` once the weights are known not to have changed meanwhile.
  void Run(Model& model, const Batch& batch, const std::function<void(const Rows&)>& consume);

 private:
  int64_t TensorBytes(const Model& model, int64_t tokens, int64_t logit_rows, bool spilled) const;
  MemoryManager& memory_;
  const bool aten_for_bf16_;
};

}  // namespace ballast
