#include "core/estimate/gpu_mix_bytes.h"

#include "core/nn/routing.h"

namespace ballast {

GpuMixBytes::GpuMixBytes(const ExpertsSpec& spec, int64_t tokens) {
  const int64_t picks = tokens * spec.router.chosen;
  // Each pick has its row twice, and once more in f32. One expert's tensors may each be copied twice.
  on_gpu = picks * (8 * spec.up.inputs + 32) + 12 * tokens * (spec.up.inputs + spec.up.outputs + spec.count);
  on_host = Routing::Bytes(spec, tokens) + 20 * picks +
            4 * (tokens * spec.count + spec.up.inputs + spec.up.outputs);
}

}  // namespace ballast
