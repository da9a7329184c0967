#include "core/estimate/gpu_step_room.h"

#include "core/estimate/gpu_step_bytes.h"

namespace ballast {

StepRoom GpuStepRoom(const PlacedNetwork& placed, const StepSize& size, DeviceId gpu, DType attention) {
  const Network& network = placed.network;
  const GpuStepBytes bytes(network, {attention, placed.state.kv_dtype(), placed.expanded_weights},
                           network.WorstStep(size, placed.state));
  return {{kHost, bytes.on_host + (network.generates() ? SamplerBytes(network.vocabulary, size.jobs) : 0)},
          {gpu, bytes.on_gpu}};
}

}  // namespace ballast
