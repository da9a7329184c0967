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

  // What Run() charges, and so what the caller's commitment must cover.
  int64_t BytesFor(const Model& model, int64_t tokens) const;

  // Hands the result to `consume` once the weights are known not to have changed meanwhile. `looping` says
  // that another step on this model will follow.
  void Run(Model& model, const Batch& batch, bool looping, const std::function<void(const Rows&)>& consume);

 private:
  MemoryManager& memory_;
  const bool aten_for_bf16_;
};

}  // namespace ballast
