#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/memory/arena.h"
#include "core/memory/memory_manager.h"
#include "core/weights/weight_store.h"

namespace ballast {

struct StepTerms {
  int64_t tensors = 0;  // On the device that the weights are on.
  int64_t beside = 0;   // On the host, apart from any tensors there.
  PassOptions pass;
  // Opens the arena for a step on the CPU, given the charge for its tensors. Unset, that is a StepArena.
  std::function<std::unique_ptr<Arena>(Reservation tensors)> open_arena;
  // `tensors` is no bound, so that needing more is not worth a warning.
  bool guessed = false;
  // The work leaves nothing changed when it fails, so it is tried once more if a GPU runs out of memory.
  bool repeatable = false;
};

// What surrounds one step of a network, a program or tuning, on the CPU or a GPU: its charges, its arena, a
// pass over the weights, and the check that they have not changed. The caller has committed for the terms.
// The host's charges last as long as this does, so declare it above the step's results.
class StepBracket {
 public:
  StepBracket(MemoryManager& memory, WeightStore& weights, StepTerms terms);

  // Returns once the weights are known not to have changed meanwhile. Before it throws kDeviceFull, it sheds
  // what it can from the GPU. It throws kUnavailable if the GPU is lost.
  void Run(const std::function<void()>& work);

 private:
  // Each returns how much more the work took than was charged for it.
  int64_t RunOnCpu(const std::function<void()>& work);
  int64_t RunOnGpu(const std::function<void()>& work);
  int64_t TryOnGpu(const std::function<void()>& work);

  MemoryManager& memory_;
  WeightStore& weights_;
  const StepTerms terms_;
  const Reservation beside_;
  std::unique_ptr<Arena> arena_;  // Null on a GPU.
};

}  // namespace ballast
