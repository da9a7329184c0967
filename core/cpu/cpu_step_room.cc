#include "core/cpu/cpu_step_room.h"

#include "core/cpu/cpu_step_bytes.h"

namespace ballast {

StepRoom CpuStepRoom(const PlacedNetwork& placed, const StepSize& size) {
  const Network& network = placed.network;
  return {{kHost, CpuArenaBytes(network, network.WorstStep(size, placed.state)) +
                      (network.generates() ? SamplerBytes(network.vocabulary, size.jobs) : 0)}};
}

}  // namespace ballast
