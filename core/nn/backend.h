#pragma once

#include <functional>
#include <map>
#include <memory>

#include "core/catalog/model.h"
#include "core/nn/ops.h"

namespace ballast {

// Bytes on the host and, for a model on a GPU, there.
using StepRoom = std::map<DeviceId, int64_t>;

// As in ForwardResult, on the host. The rows may be written to, and are charged for as long as this lives.
struct StepResult {
  Rows rows;
  Rows scores;
  std::shared_ptr<const void> memory;  // What holds them.
};

// Runs single steps on one device, inside their reservations. Only the scheduler's thread uses it.
class Backend {
 public:
  virtual ~Backend() = default;

  // Loads the code and makes the caches that the first steps would, so that they can be measured.
  virtual void WarmUp() = 0;
  // The most that a step of that size charges, sampling included.
  virtual StepRoom RoomFor(const Model& model, const StepSize& size) const = 0;
  // Returns once the weights are known not to have changed meanwhile. If it throws kDeviceFull, it has shed
  // what it could, and the step is worth one more try.
  virtual StepResult Run(Model& model, const Batch& batch) = 0;
  void Run(Model& model, const Batch& batch,
           const std::function<void(const StepResult&)>& consume) {  // BRIDGE
    consume(Run(model, batch));
  }

 protected:
  static void WarnOfExcess(const Model& model, int64_t bytes);
};

using Backends = std::map<DeviceId, std::unique_ptr<Backend>>;

}  // namespace ballast
