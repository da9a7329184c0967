#pragma once

#include <cstdint>

#include "core/nn/network.h"

namespace ballast {

// What PyTorch's autograd keeps of each token for the backward pass, with attention fused so that its scores
// are not kept. It is for estimates of training elsewhere: Ballast's own tuning keeps less.
struct AutogradFloats {
  explicit AutogradFloats(const Network& network);

  int64_t all_layers = 0;
  int64_t largest_layer = 0;
};

}  // namespace ballast
