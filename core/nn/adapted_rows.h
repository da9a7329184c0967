#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/weights/adapter_weights.h"

namespace ballast {

// Consecutive tokens of a batch that go through one adapter.
struct AdaptedRows {
  int64_t first = 0;
  int64_t count = 0;
  BoundAdapter* adapter = nullptr;
};

// How a linear layer is applied to a batch, on any device.
struct LinearOptions {
  bool overwrite = false;  // y = rather than y +=.
  std::span<const AdaptedRows> adapted;
  std::function<bool()> abandoned;  // If there is one, it is asked before each slice.
};

// Calls visit(first, count, adapter, factors) for each run of tokens whose adapter changes `linear`. If an
// adapter's file fails, that is noted for its own request, and the rest go on.
void ForEachAdapted(std::span<const AdaptedRows> adapted, const LinearSpec& linear,
                    const std::function<void(int64_t, int64_t, BoundAdapter&, const AdapterFactors&)>& visit);

}  // namespace ballast
