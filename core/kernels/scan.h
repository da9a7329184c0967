#pragma once

#include "core/kernels/rows.h"
#include "core/kernels/scan_spec.h"

namespace ballast {

// Both go token by token, so a sequence gives the same bits however it is cut into calls.

// A causal convolution, channel by channel.
struct Convolution {
  int64_t width = 0;
  const float* weights = nullptr;  // [width][channels]
  const float* bias = nullptr;     // It may be null.
  bool silu = false;               // Whether the result passes through SiLU.
};

// Replaces `x` by the result. `past` is the last width - 1 inputs, oldest first.
void Convolve(const Rows& x, const Convolution& convolution, float* past);

// For each token and channel, with t = softplus(dt):
//   state = exp(t * A) * state + t * x * B
//   out = state . C + D * x
struct SelectiveScan {
  ScanSpec spec;
  Rows x;
  Rows dt;  // For each head, or without heads each channel.
  Rows b;   // [groups][state_size]
  Rows c;
  Rows out;
  const float* dt_bias = nullptr;  // For each head.
  const float* a = nullptr;        // For each head, or [state_size][channels].
  const float* d = nullptr;        // For each head or channel.
  float* state = nullptr;          // channels * state_size, in an order of the kernel's own.
};

void Scan(const SelectiveScan& scan);

}  // namespace ballast
