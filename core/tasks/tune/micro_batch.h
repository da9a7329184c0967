#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/estimate/tuning_room.h"
#include "core/tasks/tune/trained_adapter.h"

namespace ballast {

// One forward and backward pass over some samples, which adds to the adapter's gradients. It goes a stage at
// a time: each layer, the loss, and each layer again.
class MicroBatch {
 public:
  struct Setup {
    Model& model;
    const TrainedAdapter& adapter;
    TuningShape shape;
    CpuSetup cpu;
    MemoryManager& memory;
  };

  struct Samples {
    std::span<const std::vector<int32_t>> tokens;  // As in Sample.
    double weight = 1;                             // The loss counts this many times.
    TuningRoom room;                               // The caller has committed for it.
  };

  virtual ~MicroBatch() = default;

  // Runs stages for as long as `go_on`, and at least one. Once `abandoned`, it throws kCancelled.
  virtual void Run(const std::function<bool()>& go_on, const std::function<bool()>& abandoned) = 0;

  // Whether the next stage is the first of its kind, and so brings in code.
  virtual bool starts_a_kind() const = 0;
  virtual bool done() const = 0;
  virtual double loss() const = 0;
  virtual int64_t tokens() const = 0;
};

// What computes micro-batches: LibTorch, which may be yet to be loaded.
class TuningLibrary {
 public:
  virtual ~TuningLibrary() = default;

  // What Load() would commit for good on the host, which is 0 once it has.
  virtual int64_t bytes_to_load() const = 0;
  virtual bool loaded() const = 0;
  // Unless it is loaded, the CPU must be idle. Throws kNoRoom if it does not fit now.
  virtual void Load() = 0;
  virtual std::unique_ptr<MicroBatch> MakeMicroBatch(const MicroBatch::Setup& setup,
                                                     const MicroBatch::Samples& samples) = 0;
};

}  // namespace ballast
