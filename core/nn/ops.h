#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/kernels/activation_function.h"
#include "core/nn/activation.h"
#include "core/nn/batch.h"
#include "core/nn/experts.h"
#include "core/nn/specs.h"

namespace ballast {

// All that a layer can do, for one step. A layer sees weights and state only through here, so paging, the
// kernels and the device are handled once, for every family. Operations run at once, in the order of the
// calls.
//
// CpuOps, AtenOps and KernelOps serve, Tape trains, and DryOps only follows the sizes.
class Ops {
 public:
  virtual ~Ops() = default;

  virtual const Batch& batch() const = 0;

  // Rows of an embedding table.
  virtual Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) = 0;
  virtual Activation Select(const Activation& x, std::span<const int32_t> rows) = 0;
  // Each row of x is made of runs, and each run of parts with these widths. The result has every run's first
  // part, then every run's second, and so on.
  virtual Activation Deinterleave(const Activation& x, std::span<const int64_t> parts) = 0;
  // For each segment, the mean of its tokens that are attended to.
  virtual Activation Average(const Activation& x) = 0;
  virtual Activation Linear(const Activation& x, const LinearSpec& linear) = 0;
  virtual Activation Normalize(const Activation& x, const NormSpec& norm) = 0;
  // Adds the keys and values to the layer's KV cache, and attends over it. A segment without state attends
  // within itself. If the cache is borrowed, the keys and values are empty.
  virtual Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                            const AttentionSpec& spec) = 0;
  // Advances the layer's recurrent state, and returns what `c` reads from it.
  virtual Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                          const SelectiveScanSpec& spec) = 0;
  // Advances the layer's recurrent state, and returns what the queries read from it. `qkv` has all the
  // queries, then the keys, then the values. The other two have a column for each head.
  virtual Activation ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                                    const DeltaRuleSpec& spec) = 0;
  // For each token, the weighted sum of the results of the experts that its `scores` choose.
  virtual Activation Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) = 0;

  // These change their first argument.
  virtual void Convolve(const Activation& x, const ConvolutionSpec& spec) = 0;
  virtual void Add(const Activation& sum, const Activation& x) = 0;
  virtual void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) = 0;
  virtual void NormalizeInPlace(const Activation& x, const NormSpec& norm) = 0;
  virtual void Rotate(const Activation& x, const RotarySpec& rotary) = 0;
  virtual void Scale(const Activation& x, float factor) = 0;
  // The same, by a weight that has one value.
  virtual void ScaleByWeight(const Activation& x, WeightId factor) = 0;
  // Multiplies each row by the sigmoid of the one value in that row of `gate`.
  virtual void GateRows(const Activation& x, const Activation& gate) = 0;
  // x = function(x), times `factor` if that is not null.
  virtual void Activate(const Activation& x, ActivationFunction function, const Activation* factor) = 0;

  // Each of these is made of the operations above, unless a device can do better by running them together.
  //
  // Several layers of one input.
  virtual std::vector<Activation> Linears(const Activation& x, std::span<const LinearSpec> linears);
  // function(gate(x)) times up(x).
  virtual Activation GatedLinears(const Activation& x, const LinearSpec& gate, const LinearSpec& up,
                                  ActivationFunction function);
  // Changes the queries and the keys as `heads` says, and attends.
  virtual Activation PrepareAndAttend(const Activation& queries, const Activation& keys,
                                      const Activation& values, const HeadsSpec& heads,
                                      const AttentionSpec& spec);

  // What some networks give their layers beside the stream: `width` columns for each layer, side by side.
  virtual void KeepLayerInputs(Activation inputs) { layer_inputs_ = std::move(inputs); }
  virtual Activation LayerInput(int64_t layer, int64_t width) {
    return layer_inputs_.Columns(layer * width, width);
  }

 private:
  Activation layer_inputs_;
};

}  // namespace ballast
