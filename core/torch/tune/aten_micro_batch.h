#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/nn/ops.h"
#include "core/tasks/tune/micro_batch.h"
#include "core/torch/tune/frozen_weights.h"

namespace ballast {

// Between stages it keeps only the layers' inputs and one gradient, on the host, and a layer is run again
// just before it is taken back.
class AtenMicroBatch final : public MicroBatch {
 public:
  AtenMicroBatch(const Setup& setup, const Samples& samples);

  void Run(const std::function<bool()>& go_on, const std::function<bool()>& abandoned) override;

  bool starts_a_kind() const override { return stage_ == 0 || stage_ == layers() || stage_ == layers() + 1; }
  bool done() const override { return stage_ > 2 * layers(); }
  double loss() const override { return loss_; }
  int64_t tokens() const override { return std::ssize(batch_.ids); }

 private:
  int64_t layers() const { return std::ssize(setup_.model.network().layers); }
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
