#pragma once

#include <cstdint>
#include <limits>

namespace ballast {

// The sizes of a Mamba layer. Its state is f32: the convolution's last inputs, and then the scan's.
struct ScanSpec {
  static constexpr int64_t kWidestConvolution = 8;

  int64_t conv_floats() const { return (conv_width - 1) * conv_channels; }
  int64_t state_floats() const { return conv_floats() + channels * state_size; }

  int64_t channels = 0;
  int64_t state_size = 0;  // For each channel.
  int64_t conv_channels = 0;
  int64_t conv_width = 0;

  // In Mamba-2 the channels of a head share one step and one rate of decay, and the heads of a group share
  // what they write and read. Mamba has no heads.
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t groups = 1;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
};

}  // namespace ballast
