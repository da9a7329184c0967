#pragma once

#include <cstdint>
#include <span>

#include "core/kernels/activation_function.h"
#include "core/nn/activation.h"
#include "core/nn/batch.h"
#include "core/nn/specs.h"

namespace ballast {

// All that a layer can do, for one step. A layer sees weights and state only through here, so paging, the
// kernels and the device are handled once, for every family. Operations run at once, in the order of the
// calls.
//
// CpuOps and AtenOps serve, Tape trains, and DryOps only follows the sizes.
class Ops {
 public:
  virtual ~Ops() = default;

  virtual const Batch& batch() const = 0;

  // Rows of an embedding table.
  virtual Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) = 0;
  virtual Activation Select(const Activation& x, std::span<const int32_t> rows) = 0;
  // For each segment, the mean of its tokens that are attended to.
  virtual Activation Average(const Activation& x) = 0;
  virtual Activation Linear(const Activation& x, const LinearSpec& linear) = 0;
  virtual Activation Normalize(const Activation& x, const NormSpec& norm) = 0;
  // Adds the keys and values to the layer's KV cache, and attends over it. A segment without state attends
  // within itself.
  virtual Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                            const AttentionSpec& spec) = 0;
  // Advances the layer's recurrent state, and returns what `c` reads from it.
  virtual Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                          const SelectiveScanSpec& spec) = 0;

  // These change their first argument.
  virtual void Convolve(const Activation& x, const ConvolutionSpec& spec) = 0;
  virtual void Add(const Activation& sum, const Activation& x) = 0;
  virtual void AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) = 0;
  virtual void NormalizeInPlace(const Activation& x, const NormSpec& norm) = 0;
  virtual void Rotate(const Activation& x, const RotarySpec& rotary) = 0;
  virtual void Scale(const Activation& x, float factor) = 0;
  // x = function(x), times `factor` if that is not null.
  virtual void Activate(const Activation& x, ActivationFunction function, const Activation* factor) = 0;
};

}  // namespace ballast
