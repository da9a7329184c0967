#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/nn/activation.h"
#include "core/nn/layer_embeddings.h"
#include "core/nn/specs.h"
#include "core/state/state_spec.h"

namespace ballast {

class Ops;
struct ExpertsSpec;

// What a layer computes from the residual stream, and adds to it: attention, an MLP or a Mamba mixer. It
// holds its weights' ids, never the weights.
class Branch {
 public:
  virtual ~Branch() = default;

  // Computes the input of output(), which is left to the layer so that it can be added in the same product. A
  // step is sized by its peak, so let go of `x` once it has been read.
  virtual Activation Run(Ops& ops, Activation x) const = 0;
  // Its weight is kNoWeight if the branch ends in no one product, so that Run() gives the result itself.
  virtual const LinearSpec& output() const;
  // Null unless it routes tokens to experts.
  virtual const ExpertsSpec* experts() const { return nullptr; }

  virtual StateSpec state() const { return {}; }
  // Whether rounding errors would add up from token to token, so that a GPU must compute it in f32.
  virtual bool needs_f32() const { return false; }
};

// x = sum_norm(x + scale * output_norm(branch(input_norm(x)))), without the parts that it lacks.
struct Residual {
  std::optional<NormSpec> input_norm;
  std::shared_ptr<const Branch> branch;
  std::optional<NormSpec> output_norm;
  float scale = 1;
  std::optional<NormSpec> sum_norm;
};

// One layer of a network, such as attention followed by an MLP. At most one of its branches has state.
struct Layer {
  // Updates the residual stream in place.
  void Run(Ops& ops, const Activation& x) const;

  StateSpec state() const;
  bool needs_f32() const;
  // Null unless it is a mixture.
  const ExpertsSpec* experts() const;
  // Its matrices in the order of use, apart from routed experts.
  std::vector<LinearSpec> Linears() const;

  std::vector<Residual> residuals;
  std::optional<LayerEmbeddings> embeddings;  // Only a first layer has them, and it works them out first.
  WeightId scalar = kNoWeight;                // One value, which multiplies the stream at the layer's end.
};

}  // namespace ballast
