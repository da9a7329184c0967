#pragma once

#include <memory>
#include <utility>

#include "core/catalog/model_description.h"
#include "core/catalog/runnable.h"
#include "core/torch/metered_allocator.h"
#include "core/weights/weight_store.h"

namespace ballast {

// A program whose tensors come from LibTorch's metered allocator.
class MeteredRunnable : public Runnable {
 public:
  std::unique_ptr<Arena> OpenArena(Reservation reservation, int64_t prepaid) const final {
    return std::make_unique<MeteredScope>(std::move(reservation), prepaid);
  }
};

// Each throws kFailedPrecondition for what this LibTorch cannot run. The arguments outlive the result.

// Runs an exported program's nodes through LibTorch's dispatcher.
std::unique_ptr<Runnable> BindExported(const Program& program, WeightStore& weights);
// Reads all of a TorchScript file into memory, under a reservation of its own.
std::unique_ptr<Runnable> LoadScript(const ScriptArchive& archive, MemoryManager& memory);

}  // namespace ballast
