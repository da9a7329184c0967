#pragma once

#include "core/base/bf16_products.h"
#include "core/catalog/model_weights.h"
#include "core/kernels/attention.h"
#include "core/nn/ops.h"

namespace ballast {

// Runs stages on the CPU, pinning one slice of one weight at a time.
class CpuOps final : public Ops {
 public:
  CpuOps(const Network& network, ModelWeights& weights, const KvLayout& layout, const Batch& batch,
         Bf16Products bf16)
      : network_(network), weights_(weights), layout_(layout), batch_(batch), bf16_(bf16) {}

  const Network& network() const override { return network_; }
  const Batch& batch() const override { return batch_; }
  Activation Gather(WeightId table, std::span<const int32_t> rows) override;
  Activation Select(const Activation& x, std::span<const int32_t> rows) override;
  Activation Average(const Activation& x) override;
  Activation Linear(const Activation& x, const LinearSpec& linear) override;
  Activation Normalize(const Activation& x, const NormSpec& norm) override;
  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    int64_t layer) override;
  Activation Scan(const Activation& x, const Activation& step, const Activation& write,
                  const Activation& read, int64_t layer) override;
  void Convolve(const Activation& x, int64_t layer) override;
  void Add(const Activation& sum, const Activation& x) override;
  void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) override;
  void NormalizeInPlace(const Activation& x, const NormSpec& norm) override;
  void Rotate(const Activation& x, size_t rotary) override;
  void Activate(const Activation& x, ActivationFunction function, const Activation* factor) override;

 private:
  void Multiply(const Rows& x, const LinearSpec& linear, const Rows& y, bool overwrite);
  void MultiplyByBase(const Rows& x, const LinearSpec& linear, const Rows& y, bool overwrite);
  void NormalizeInto(const Rows& x, const NormSpec& norm, const Rows& out) const;
  void AttendWithinSegment(Attention attention, const Rows& keys, const Rows& values,
                           const Segment& segment) const;
  void Remember(SequenceState& state, int64_t layer, const Rows& keys, const Rows& values);
  // Calls advance(row, count, state) for each segment's part of a layer's recurrent state, stopping for
  // snapshots.
  void Recur(int64_t layer, int64_t offset, int64_t floats,
             const std::function<void(int64_t, int64_t, float*)>& advance);
  std::byte* StagingFor(const SequenceState& state);

  const Network& network_;
  ModelWeights& weights_;
  const KvLayout layout_;
  const Batch& batch_;
  const Bf16Products bf16_;
  std::array<Activation, 2> angles_;  // Each is made at its first Rotate().
  Activation staging_;                // Spilled state passes through it.
};

}  // namespace ballast
