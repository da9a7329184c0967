#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/catalog/model.h"
#include "core/estimate/tuning_room.h"
#include "core/nn/ops.h"
#include "core/tasks/tune/trained_adapter.h"

namespace ballast {

class FrozenWeights;

// One forward and backward pass over some samples, which adds to the adapter's gradients. It goes a stage at
// a time: each layer, the loss, and each layer again. Between stages it keeps only the layers' inputs and one
// gradient, on the host, and a layer is run again just before it is taken back.
class MicroBatch {
 public:
  struct Setup {
    Model& model;
    const TrainedAdapter& adapter;
    TuningShape shape;
    CpuSetup cpu;
    MemoryManager& memory;
  };

  // The samples' tokens are as in Sample. The loss counts `weight` times. The caller has committed for the
  // `room`.
  MicroBatch(const Setup& setup, std::span<const std::vector<int32_t>> samples, double weight,
             const TuningRoom& room);

  // Runs stages for as long as `go_on`, and at least one. Once `abandoned`, it throws kCancelled.
  void Run(const std::function<bool()>& go_on, const std::function<bool()>& abandoned);
  // Whether the next stage is the first of its kind, and so brings in code.
  bool starts_a_kind() const { return stage_ == 0 || stage_ == layers() || stage_ == layers() + 1; }
  bool done() const { return stage_ > 2 * layers(); }
  double loss() const { return loss_; }
  int64_t tokens() const { return std::ssize(batch_.ids); }

 private:
  int64_t layers() const { return std::ssize(setup_.model.network().blocks); }
  // A layer's input, or after the last its output, or after that the gradient.
  at::Tensor Kept(int64_t index) const;
  void RunStage(const FrozenWeights& frozen);

  const Setup setup_;
  const double weight_;
  const TuningRoom room_;
  Reservation charge_;
  AnonymousBuffer kept_;
  Batch batch_;
  std::vector<int32_t> labels_;  // For the batch's logit_rows.
  int64_t stage_ = 0;
  double loss_ = 0;
};

}  // namespace ballast
