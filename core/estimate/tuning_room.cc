#include "core/estimate/tuning_room.h"

#include <algorithm>
#include <set>

#include "core/base/units.h"
#include "core/nn/dry_ops.h"
#include "core/weights/pager.h"

namespace ballast {
namespace {

// What a layer leaves on a Tape, and the most that going back over one of its operations adds. Each is the
// most of any layer, in floats.
class TapeSize final : public DryOps {
 public:
  TapeSize(const Network& network, int64_t rank, int64_t longest)
      : DryOps(1, 0), rank_(rank), longest_(longest) {
    const Activation x = Stream(network.hidden);
    for (const Layer& layer : network.layers) {
      in_layer_ = 0;
      rotaries_.clear();
      layer.Run(*this, x);
      per_token = std::max(per_token, in_layer_);
    }
  }

  Activation Normalize(const Activation& x, const NormSpec& norm) override {
    NormalizeInPlace(x, norm);
    return DryOps::Normalize(x, norm);
  }
  // It keeps the input as it is after normalizing, or before activating.
  void NormalizeInPlace(const Activation& x, const NormSpec& /*norm*/) override {
    in_layer_ += x.rows().width;
  }
  void Activate(const Activation& x, ActivationFunction /*function*/, const Activation* /*factor*/) override {
    in_layer_ += x.rows().width;
  }
  // The addend has a gradient of its own.
  void Add(const Activation& /*sum*/, const Activation& x) override { in_layer_ += x.rows().width; }
  void Rotate(const Activation& /*x*/, const RotarySpec& rotary) override {
    rotaries_.insert(&rotary);
    angles = std::max<int64_t>(angles, 3 * std::ssize(rotary.frequencies) * std::ssize(rotaries_));
  }

  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override {
    if (spec.borrows_cache || spec.sinks != kNoWeight) differentiable = false;
    attention = std::max(attention, std::min(kTunedQueries, longest_) * longest_ * (3 * spec.heads + 1) +
                                        longest_ * (queries.rows().width + 6 * keys.rows().width));
    return DryOps::Attend(queries, keys, values, spec);
  }

  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override {
    differentiable = false;
    return DryOps::Scan(x, dt, b, c, spec);
  }
  void ScaleByWeight(const Activation& /*x*/, WeightId /*factor*/) override { differentiable = false; }
  void KeepLayerInputs(Activation /*inputs*/) override { differentiable = false; }
  Activation Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) override {
    differentiable = false;
    return DryOps::Mix(x, scores, spec);
  }
  Activation Deinterleave(const Activation& x, std::span<const int64_t> parts) override {
    differentiable = false;
    return DryOps::Deinterleave(x, parts);
  }
  void Convolve(const Activation& /*x*/, const ConvolutionSpec& /*spec*/) override { differentiable = false; }

  bool differentiable = true;
  int64_t per_token = 0;
  int64_t angles = 0;     // For each token.
  int64_t widest = 0;     // Of the products' inputs and outputs.
  int64_t attention = 0;  // Attention's working tensors, for one sample.

 private:
  Activation New(int64_t count, int64_t width) override {
    in_layer_ += width;
    return DryOps::New(count, width);
  }

  void Multiply(const Activation& /*x*/, const LinearSpec& linear) override {
    in_layer_ += rank_;
    widest = std::max({widest, linear.inputs, linear.outputs});
  }

  const int64_t rank_;
  const int64_t longest_;
  int64_t in_layer_ = 0;
  std::set<const RotarySpec*> rotaries_;  // Of the layer.
};

}  // namespace

bool CanTune(const Network& network) {
  return network.generates() && !network.logit_cap && TapeSize(network, 1, 1).differentiable;
}

TuningRoom::TuningRoom(const ModelDescription& model, const TuningShape& shape, const CpuSetup& cpu, bool gpu,
                       int64_t tokens, int64_t longest)
    : on_gpu(gpu) {
  const Network& network = model.network();
  kept = tokens * (network.hidden * ((std::ssize(network.layers) + 1) * (shape.bf16 ? 2 : 4) + 4) + 64) +
         64 * kKiB;

  // Floats for each token. Going back adds the stream and its gradient, two more gradients, and a product's
  // copies.
  const TapeSize tape(network, shape.rank, longest);
  const int64_t widest = tape.widest;
  const int64_t layer = tape.per_token + tape.angles + shape.rank + 3 * network.hidden + 3 * widest;
  const int64_t loss = 8 * network.hidden + 2 * std::min(kTunedWords, network.vocabulary);
  const int64_t largest = std::max(widest, network.vocabulary) * network.hidden;
  const int64_t expanded =
      gpu ? 10 * std::min(kExpandedWeights, largest) : 6 * std::min(kTunedWeights, largest);
  const int64_t factors = 8 * shape.rank * (widest + network.hidden);
  tensors = 4 * (RoundUp(tokens, 32) * std::max(layer, loss) + tape.attention) + expanded + factors + kMiB;
  if (gpu) tensors += tensors / 4;  // Its allocator rounds up.
  // oneDNN may repack a slice.
  if (!gpu && shape.bf16 && cpu.bf16 != Bf16Products::kWidened) tensors += std::min(kSliceBytes, 2 * largest);
  beside = gpu ? 4 * tokens * (2 * network.hidden + tape.angles) + factors + kMiB : LibraryBytes(cpu.threads);
}

}  // namespace ballast
