#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/catalog/adapter_weights.h"

namespace ballast {

// Consecutive tokens of a batch that go through one adapter.
struct AdaptedRows {
  int64_t first = 0;
  int64_t count = 0;
  BoundAdapter* adapter = nullptr;
};

// Calls visit(first, count, weights, module) for each run of tokens whose adapter changes `linear`. If an
// adapter's file fails, that is noted for its own request, and the rest go on.
void ForEachAdapted(
    std::span<const AdaptedRows> adapted, const LinearSpec& linear,
    const std::function<void(int64_t, int64_t, AdapterWeights&, const AdapterModule&)>& visit);

}  // namespace ballast
