#include "core/estimate/gpu_mix_bytes.h"

#include <algorithm>

#include "core/nn/routing.h"

namespace ballast {

GpuMixBytes::GpuMixBytes(const ExpertsSpec& spec, int64_t tokens) {
  const int64_t picks = tokens * spec.router.chosen;
  const int64_t columns = spec.up.inputs + spec.up.outputs;
  // Through ATen, each pick has its row twice, and once more in f32. One expert's tensors may each be copied
  // twice.
  const int64_t through_aten = picks * (8 * spec.up.inputs + 32) + 12 * tokens * (columns + spec.count);
  // The kernels have every pick's rows at once, and the biases of all the experts that are picked.
  const int64_t biases = 4 * columns * (spec.up.bias == kNoWeight ? 1 : std::min(picks, spec.count));
  on_gpu = std::max(through_aten, picks * (4 * (columns + spec.down.inputs) + 32) + biases);
  // A layer's routing lasts until the next one's scores have come.
  on_host =
      2 * Routing::Bytes(spec, tokens) + 20 * picks + 4 * tokens * spec.count + biases + kPieceTableBytes;
}

}  // namespace ballast
