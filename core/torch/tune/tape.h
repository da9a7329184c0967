#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <vector>

#include "core/nn/ops.h"
#include "core/tasks/tune/trained_adapter.h"
#include "core/torch/tune/frozen_weights.h"

namespace ballast {

// Runs a layer in f32 with the adapter, and notes how to take each operation back. It stands in for autograd,
// which would keep a view of every weight until the backward pass.
class Tape final : public Ops {
 public:
  // Unless it `records`, it keeps nothing.
  Tape(const Batch& batch, const FrozenWeights& frozen, const TrainedAdapter& adapter, bool records)
      : batch_(batch), frozen_(frozen), adapter_(adapter), records_(records) {}

  // Zeros at first. A view's is the same view of its tensor's.
  at::Tensor GradientOf(const at::Tensor& x);
  // Takes the gradients from the results back to the inputs, and adds the adapter's to its own.
  void Backward();
  // Nothing will read the sum that this matrix adds to, so its product can be left out.
  void Spare(WeightId matrix) { spared_ = matrix; }

  const Batch& batch() const override { return batch_; }
  Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) override;
  Activation Select(const Activation& x, std::span<const int32_t> rows) override;
  Activation Linear(const Activation& x, const LinearSpec& linear) override;
  Activation Normalize(const Activation& x, const NormSpec& norm) override;
  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override;
  void Add(const Activation& sum, const Activation& x) override;
  void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) override;
  void NormalizeInPlace(const Activation& x, const NormSpec& norm) override;
  void Rotate(const Activation& x, const RotarySpec& rotary) override;
  void Scale(const Activation& x, float factor) override;
  void Activate(const Activation& x, ActivationFunction function, const Activation* factor) override;

  // No model that can be tuned has these.
  Activation Average(const Activation& /*x*/) override { Unsupported(); }
  Activation Scan(const Activation& /*x*/, const Activation& /*dt*/, const Activation& /*b*/,
                  const Activation& /*c*/, const SelectiveScanSpec& /*spec*/) override {
    Unsupported();
  }
  Activation ApplyDeltaRule(const Activation& /*qkv*/, const Activation& /*strengths*/,
                            const Activation& /*dt*/, const DeltaRuleSpec& /*spec*/) override {
    Unsupported();
  }
  Activation Mix(const Activation& /*x*/, const Activation& /*scores*/,
                 const ExpertsSpec& /*spec*/) override {
    Unsupported();
  }
  void GateRows(const Activation& /*x*/, const Activation& /*gate*/) override { Unsupported(); }
  Activation Deinterleave(const Activation& /*x*/, std::span<const int64_t> /*parts*/) override {
    Unsupported();
  }
  void Convolve(const Activation& /*x*/, const ConvolutionSpec& /*spec*/) override { Unsupported(); }
  void ScaleByWeight(const Activation& /*x*/, WeightId /*factor*/) override { Unsupported(); }

 private:
  [[noreturn]] static void Unsupported() { Fail(ErrorCode::kInternal, "this layer has no backward pass"); }
  void Record(std::function<void()> backward);
  // A result, whose gradient is freed once its operation has been taken back.
  at::Tensor NewTensor(int64_t count, int64_t width);
  void Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite);
  void NormalizeInto(const at::Tensor& x, const NormSpec& norm, const at::Tensor& y);

  const Batch& batch_;
  const FrozenWeights& frozen_;
  const TrainedAdapter& adapter_;
  const bool records_;
  WeightId spared_ = kNoWeight;
  std::map<const RotarySpec*, at::Tensor> angles_;
  std::vector<std::function<void()>> steps_;
  std::map<const void*, at::Tensor> gradients_;  // By storage, which the steps keep alive.
};

}  // namespace ballast
