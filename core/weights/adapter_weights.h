#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/weights/weight_store.h"

namespace ballast {

// What a LoRA adapter adds to one linear layer's output: scale * up(down(x)). Both are in the adapter's own
// store.
struct AdapterFactors {
  int64_t rank() const { return down.outputs; }

  LinearSpec down, up;
  float scale = 1;
};

// An adapter over its base, for one request.
struct BoundAdapter {
  // Null if that weight of the base is not adapted.
  const AdapterFactors* Find(WeightId id) const {
    return module_of[id] < 0 ? nullptr : &modules[module_of[id]];
  }

  // Throws if a step may have read it wrongly.
  void Verify() const {
    if (failure) throw Error(*failure);
    weights.Verify();
  }

  WeightStore& weights;
  std::span<const AdapterFactors> modules;
  std::vector<int32_t> module_of;         // For each of the base's weights; -1 for none.
  std::shared_ptr<AdapterMirror> mirror;  // Null if the base runs on the CPU.
  // Set when a step cannot read it. The step goes on, for the other requests in it.
  std::optional<Error> failure;
};

}  // namespace ballast
