#pragma once

#include "core/kernels/rows.h"
#include "core/kernels/scan_spec.h"

namespace ballast {

// The gated delta rule. For each token and head, with the query q and the key k at unit length:
//   state = exp(A * softplus(dt + dt_bias)) * state
//   state += k (x) sigmoid(strength) * (v - k . state)
//   out = q . state / sqrt(key_size)
struct DeltaRule {
  DeltaHeads sizes;
  Rows qkv;        // All the queries, then all the keys, then all the values.
  Rows strengths;  // For each head.
  Rows dt;         // For each head.
  Rows out;
  const float* dt_bias = nullptr;  // For each head.
  const float* a = nullptr;        // For each head.
  float* state = nullptr;          // key_size * value_size for each head, in an order of the kernel's own.
};

// It goes token by token, so a sequence gives the same bits however it is cut into calls.
void ApplyDeltaRule(const DeltaRule& rule);

}  // namespace ballast
