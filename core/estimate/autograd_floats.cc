#include "core/estimate/autograd_floats.h"

#include <algorithm>
#include <utility>

#include "core/nn/dry_ops.h"

namespace ballast {
namespace {

class AutogradTally final : public DryOps {
 public:
  AutogradTally() : DryOps(1, 0) {}

  int64_t Take() { return std::exchange(floats_, 0); }

  Activation Normalize(const Activation& x, const NormSpec& norm) override {
    NormalizeInPlace(x, norm);
    return DryOps::Normalize(x, norm);
  }

  // A norm keeps its input and its output, and an RMS norm the step between them.
  void NormalizeInPlace(const Activation& x, const NormSpec& norm) override {
    floats_ += (norm.centred ? 2 : 3) * x.rows().width;
  }

  // The same, and a gate keeps its factor and the product too.
  void Activate(const Activation& x, ActivationFunction /*function*/, const Activation* factor) override {
    floats_ += (factor == nullptr ? 2 : 4) * x.rows().width;
  }

  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override {
    floats_ += 2 * (queries.rows().width + keys.rows().width);
    return DryOps::Attend(queries, keys, values, spec);
  }

  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override {
    floats_ += b.rows().width + c.rows().width;
    return DryOps::Scan(x, dt, b, c, spec);
  }

 private:
  int64_t floats_ = 0;
};

}  // namespace

AutogradFloats::AutogradFloats(const Network& network) {
  AutogradTally tally;
  for (const Layer& layer : network.layers) {
    layer.Run(tally, tally.Stream(network.hidden));
    const int64_t floats = tally.Take();
    all_layers += floats;
    largest_layer = std::max(largest_layer, floats);
  }
}

}  // namespace ballast
