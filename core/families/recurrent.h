#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/families/builder.h"

namespace ballast {

// What the families with recurrent layers share.

inline constexpr int64_t kLargestScanState = 1024;

// For each layer, whether it has attention: as `types` says, or else as `usual` does. The others are
// recurrent.
std::vector<bool> ReadAttentionLayers(const JsonValue& types, int64_t layers,
                                      const std::function<bool(int64_t)>& usual);

// Mamba-2's time_step_limit, which may be absent.
void ReadStepLimits(const JsonValue& limits, ScanSpec& scan);

struct ConvolutionForm {
  int64_t width = 0;
  bool bias = false;
  bool silu = false;
};
// For the layer that is added next.
ConvolutionSpec AddConvolution(Network& network, const std::string& module, int64_t channels,
                               const ConvolutionForm& form);

}  // namespace ballast
