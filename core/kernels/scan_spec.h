#pragma once

#include <cstdint>
#include <limits>

namespace ballast {

inline constexpr int64_t kWidestConvolution = 8;

// The sizes of Mamba's selective scan.
struct ScanSpec {
  int64_t channels = 0;
  int64_t state_size = 0;  // For each channel.
  // In Mamba-2 the channels of a head share one dt and one rate of decay, and the heads of a group share B
  // and C. Mamba has no heads.
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t groups = 1;
  float least_dt = 0;
  float most_dt = std::numeric_limits<float>::infinity();
};

// The sizes of the gated delta rule. Each head has a state of key_size by value_size. Neighbouring heads
// share their queries and keys, if there are fewer key heads.
struct DeltaHeads {
  int64_t key_width() const { return key_heads * key_size; }
  int64_t value_width() const { return heads * value_size; }

  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
};

// Added to the squared length of the delta rule's queries and keys, before they are divided by that length.
inline constexpr float kDeltaEpsilon = 1e-6F;

}  // namespace ballast
