#pragma once

#include <cstdint>
#include <vector>

#include "core/kernels/scan_spec.h"
#include "core/weights/weight_spec.h"

namespace ballast {

// What each operation needs to know, beside its inputs. LinearSpec is with the weights.

// A layer norm if it is centred, else an RMS norm. It applies to each run of `width` columns.
struct NormSpec {
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  int64_t width = 0;
  float epsilon = 0;
  bool centred = false;
  // If more than 1, it is an RMS norm with that many runs, each with its own part of the weight.
  int64_t groups = 1;
};

// RoPE. Layers share one, so that a step works out its angles once.
struct RotarySpec {
  // Writes one of each for each frequency.
  void WriteAngles(int64_t position, float* cosines, float* sines) const;

  std::vector<float> frequencies;  // One for each pair of a head's columns.
  float magnitude = 1;
};

struct AttentionSpec {
  int64_t layer = 0;  // Whose KV cache it uses.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  // How many tokens a query sees on each side that it looks to, itself included; 0 for all.
  int64_t window = 0;
  float scale = 1;
  bool causal = true;
};

// A causal convolution, channel by channel. Its last inputs begin the layer's recurrent state.
struct ConvolutionSpec {
  int64_t state_floats() const { return (width - 1) * channels; }

  int64_t layer = 0;
  int64_t channels = 0;
  int64_t width = 0;
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
};

// Mamba's selective scan.
struct SelectiveScanSpec {
  int64_t state_floats() const { return sizes.channels * sizes.state_size; }

  int64_t layer = 0;
  int64_t state_offset = 0;  // In the layer's recurrent state.
  ScanSpec sizes;
  WeightId dt_bias = kNoWeight;  // Only Mamba-2 has one.
  WeightId a = kNoWeight;        // The rates of decay.
  WeightId d = kNoWeight;        // The skip connection.
};

}  // namespace ballast
