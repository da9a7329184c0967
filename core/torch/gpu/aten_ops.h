#pragma once

#include "core/catalog/model_weights.h"
#include "core/nn/ops.h"

namespace ballast {

// Runs stages on a GPU through ATen, in the model's own precision. Work is queued on the compute stream, and
// only Download(), and state that is spilled, wait for it. A GPU that is out of memory shows as LibTorch's
// exception.
class AtenOps final : public Ops {
 public:
  AtenOps(const Network& network, ModelWeights& weights, const DeviceWeights::Pass& pass,
          const KvLayout& layout, const Batch& batch);
  ~AtenOps() override;

  std::vector<float> Download(const Activation& x) const;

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
  struct Tensors;

  at::Tensor VectorOf(WeightId id) const;
  void MultiplyByBase(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite);
  void Multiply(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y, bool overwrite);
  // Calls advance(row, count, state) for each segment's part of a layer's recurrent state, stopping for
  // snapshots.
  void Recur(int64_t layer, int64_t offset, int64_t floats,
             const std::function<void(int64_t, int64_t, const at::Tensor&)>& advance);

  const Network& network_;
  ModelWeights& weights_;
  const DeviceWeights::Pass& pass_;
  const KvLayout layout_;
  const Batch& batch_;
  const std::unique_ptr<Tensors> tensors_;
};

}  // namespace ballast
