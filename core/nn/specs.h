#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/kernels/rows.h"
#include "core/kernels/scan_spec.h"
#include "core/weights/weight_spec.h"

namespace ballast {

struct Batch;

// What each operation needs to know, beside its inputs. LinearSpec is with the weights.

// A layer norm if it is centred, else an RMS norm. It applies to each run of `width` columns, and may have
// no weight.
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
  // Writes one of each for each frequency, for the token at `position` in a sequence of `length` so far.
  void WriteAngles(int64_t position, int64_t length, float* cosines, float* sines) const;
  // The same, in a row for each token.
  void WriteAngles(const Batch& batch, const Rows& cosines, const Rows& sines) const;

  int64_t head_size = 0;
  // One for each pair of columns that turns. Those are a head's first, and may be fewer than all.
  std::vector<float> frequencies;
  float magnitude = 1;

  // LongRoPE: if there are any, every token of a sequence longer than `trained_context` has these instead.
  std::vector<float> long_frequencies;
  // The magnitude is multiplied by 1 + growth * ln(1 + floor(position / trained_context)).
  float growth = 0;
  int64_t trained_context = 1;
};

// A learned term of each score, which depends on the head and on how far the key is from the query. Only an
// encoder has one, which its layers share.
struct RelativeBias {
  int64_t reach() const { return std::ssize(buckets) / 2; }

  WeightId table = kNoWeight;  // [bucket][head]
  // For a key that is from reach() tokens before the query to as many after it. Those beyond are like the
  // last.
  std::vector<int32_t> buckets;
};

// What is done to queries and keys before they attend: a norm, and then RoPE. Each may be null.
struct HeadsSpec {
  const NormSpec* query_norm = nullptr;
  const NormSpec* key_norm = nullptr;
  const RotarySpec* query_rotary = nullptr;
  const RotarySpec* key_rotary = nullptr;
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
  // The cache is an earlier layer's, which has added the step's tokens to it. Only a generator's can be.
  bool borrows_cache = false;
  // A generator's may have a score for each head that takes part in the softmax, but has no value.
  WeightId sinks = kNoWeight;
  std::shared_ptr<const RelativeBias> bias;
};

// A causal convolution, channel by channel. Its last inputs begin the layer's recurrent state.
struct ConvolutionSpec {
  int64_t state_floats() const { return (width - 1) * channels; }

  int64_t layer = 0;
  int64_t channels = 0;
  int64_t width = 0;
  WeightId weight = kNoWeight;
  WeightId bias = kNoWeight;
  bool silu = false;  // Whether the result passes through SiLU.
};

// The gated delta rule.
struct DeltaRuleSpec {
  int64_t state_floats() const { return sizes.key_size * sizes.value_width(); }

  int64_t layer = 0;
  int64_t state_offset = 0;  // In the layer's recurrent state.
  DeltaHeads sizes;
  WeightId dt_bias = kNoWeight;
  WeightId a = kNoWeight;  // The rates of decay.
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
