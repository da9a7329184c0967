#include "core/estimate/gpu_recurrence_bytes.h"

#include <algorithm>

#include "core/base/arithmetic.h"
#include "core/base/units.h"

namespace ballast {

int64_t ScanTokens(const ScanSpec& scan) {
  return std::max<int64_t>(16 * kMiB / (4 * scan.channels * scan.state_size), 1);
}

// The input in f32, that again behind the past inputs, and the weights.
int64_t GpuWorkingBytes(const ConvolutionSpec& spec, int64_t tokens) {
  return 8 * (tokens + spec.width) * spec.channels;
}

// The inputs and the result in f32, two states for each token of a run, and the layer's state if it is
// spilled.
int64_t GpuWorkingBytes(const SelectiveScanSpec& spec, int64_t tokens) {
  const ScanSpec& sizes = spec.sizes;
  const int64_t states = 2 * std::min(tokens, ScanTokens(sizes)) + 1;
  return 4 * (2 * tokens * (sizes.channels + sizes.groups * sizes.state_size) + states * spec.state_floats() +
              spec.state_offset);
}

// Each head's inputs and result in f32, what a span prepares, and the layer's state if it is spilled.
int64_t GpuWorkingBytes(const DeltaRuleSpec& spec, int64_t tokens) {
  const DeltaHeads& sizes = spec.sizes;
  // A span may begin and end within a chunk.
  const int64_t padded = tokens == 1 ? 0 : RoundUp(std::min(tokens, kDeltaSpan), kDeltaChunk) + kDeltaChunk;
  const int64_t for_step = tokens * (6 * sizes.key_size + 2 * sizes.value_size + 8);
  const int64_t for_span = padded * (5 * sizes.key_size + 3 * sizes.value_size + 7 * kDeltaChunk + 8);
  return 4 * (sizes.heads * (for_step + for_span) + spec.state_floats() + spec.state_offset);
}

}  // namespace ballast
