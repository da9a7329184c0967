#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "core/nn/batch.h"
#include "core/nn/network.h"
#include "core/state/state_layout.h"
#include "core/weights/weight_store.h"

namespace ballast {

// Bytes on the host and, for a model on a GPU, there.
using StepRoom = std::map<DeviceId, int64_t>;

// A network with the choices that were made for its device, which are all that its steps' memory depends on.
struct PlacedNetwork {
  const Network& network;
  StateLayout state;
  DType gpu_dtype = DType::kF32;  // What a GPU computes in.
  int64_t expanded_weights = 0;  // The most that a GPU holds at once in another type than they are stored in.
};

// As in ForwardResult, on the host. The rows may be written to, and are charged for as long as this lives.
struct StepResult {
  Rows rows;
  Rows scores;
  std::shared_ptr<const void> memory;  // What holds them.
  // Advances the recurrent states of one of the batch's segments by that many of its drafted tokens. It is
  // for the thread that ran the step, once for each segment at most.
  std::function<void(const Segment&, int64_t)> accept;
};

// Runs networks on one device, a step at a time, each within a StepBracket. One thread uses it at a time.
class Backend {
 public:
  virtual ~Backend() = default;

  // Loads the code and makes the caches that the first steps would, so that they can be measured.
  virtual void WarmUp() = 0;
  // The most that a step of that size charges, with sampling and without adapters.
  virtual StepRoom RoomFor(const PlacedNetwork& placed, const StepSize& size) const = 0;
  // The most tokens of one generator's prompt that are worth running in one step. Each kStepTokens of them
  // have the bits that a step of their own would give.
  virtual int64_t LongestStep(const WeightStore& weights) const = 0;
  // The caller has committed RoomFor(). If it throws kDeviceFull, it has shed what it could, and the step is
  // worth one more try once its sequences have been rewound.
  virtual StepResult Run(const PlacedNetwork& placed, WeightStore& weights, const Batch& batch) = 0;
};

using Backends = std::map<DeviceId, std::unique_ptr<Backend>>;

}  // namespace ballast
