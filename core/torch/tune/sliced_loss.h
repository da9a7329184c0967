#pragma once

#include <span>

#include "core/torch/tune/frozen_weights.h"

namespace ballast {

struct Loss {
  double sum = 0;
  at::Tensor gradient;  // Of the sum, for the states.
};

// The cross-entropy of each state's label under the head. It reads the head once, a few words at a time, and
// never holds more logits than theirs.
Loss SlicedLoss(const FrozenWeights& frozen, const LinearSpec& head, const at::Tensor& states,
                std::span<const int32_t> labels);

}  // namespace ballast
