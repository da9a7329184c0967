#include "core/estimate/gpu_step_bytes.h"

#include <algorithm>
#include <map>

#include "core/base/units.h"
#include "core/estimate/gpu_mix_bytes.h"
#include "core/estimate/gpu_recurrence_bytes.h"
#include "core/kernels/gpu_spans.h"
#include "core/kernels/kv_layout.h"
#include "core/nn/dry_ops.h"

namespace ballast {
namespace {

// A GPU's allocator reuses a freed tensor only for one of about its size, so all of a layer's are added up.
class GpuLayerBytes final : public DryOps {
 public:
  GpuLayerBytes(const Network& network, const GpuPrecision& precision, const StepShape& step)
      : DryOps(step.tokens, 0),
        has_state_(network.generates()),
        precision_(precision),
        longest_(step.longest),
        sequences_(step.sequences) {}

  int64_t Of(const Layer& layer, int64_t hidden) {
    const Activation x = Stream(hidden);
    bytes_ = 0;
    layer.Run(*this, x);
    return bytes_;
  }

  // The widest table of angles that the host writes, in floats for each token.
  int64_t angle_floats() const { return angle_floats_; }

  // The widest rows of a table that a layer reads, and what it keeps for the other layers, for each token.
  int64_t gathered_floats() const { return gathered_floats_; }
  int64_t kept_floats() const { return kept_floats_; }
  int64_t mixing_on_host() const { return mixing_on_host_; }
  // What decoded tokens' spans take, which the layers share.
  int64_t spans_bytes() const { return spans_bytes_; }

  Activation Gather(WeightId table, int64_t width, std::span<const int32_t> rows) override {
    gathered_floats_ = std::max(gathered_floats_, width);
    bytes_ += 4 * tokens_ * width;  // They travel as f32.
    return DryOps::Gather(table, width, rows);
  }
  void KeepLayerInputs(Activation inputs) override { kept_floats_ = inputs.rows().width; }

  // One sequence's keys and values, again if attention takes another type, and the masks.
  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override {
    int64_t seen = has_state_ ? longest_ : tokens_;
    if (has_state_ && spec.window > 0) seen = std::min(seen, spec.window + tokens_ + kBlockTokens);
    seen = RoundUp(seen, kBlockTokens);
    const int64_t size = SizeOf(precision_.attention);
    const KvLayout layout{spec.kv_heads, spec.head_size, precision_.kv};
    bytes_ += seen / kBlockTokens * layout.gpu_block_bytes();
    if (precision_.kv != KvTypeOf(precision_.attention))
      bytes_ += size * seen * 2 * spec.kv_heads * layout.gpu_head_elements();
    // Rotating takes three copies of the new keys and values in f32, two each of the queries and the result,
    // and the matrix with its halves. What is rounded to the type of attention is a further copy.
    if (precision_.kv == KvType::kInt8) {
      bytes_ += 4 * tokens_ * spec.head_size * (8 * spec.kv_heads + 5 * spec.heads) +
                12 * layout.rotated_run() * layout.rotated_run();
    }
    if (spec.sinks != kNoWeight) {
      const int64_t wider = layout.gpu_head_size() + kSinkColumns;
      bytes_ += 2 * size * wider * ((seen + 1) * spec.kv_heads + tokens_ * spec.heads);
    }
    // The bias is a mask for each head, which is made from two tables of distances.
    if (spec.bias) bytes_ += (size * spec.heads + 8) * tokens_ * seen;
    // An encoder keeps a mask for its windowed layers beside that of the others.
    const int64_t at_once = has_state_ ? std::min(tokens_, kStepTokens) : tokens_;
    if (tokens_ > 1) bytes_ += (!has_state_ && spec.window > 0 ? 4 : 2) * size * at_once * seen;
    if (has_state_) {
      spans_bytes_ = std::max(
          spans_bytes_, 4 * sequences_ * spec.heads * GpuSpansFor(seen) * GpuSpanFloats(spec.head_size));
    }
    return DryOps::Attend(queries, keys, values, spec);
  }

  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override {
    bytes_ += GpuWorkingBytes(spec, tokens_);
    return DryOps::Scan(x, dt, b, c, spec);
  }

  Activation ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                            const DeltaRuleSpec& spec) override {
    bytes_ += GpuWorkingBytes(spec, tokens_);
    return DryOps::ApplyDeltaRule(qkv, strengths, dt, spec);
  }

  void Convolve(const Activation& /*x*/, const ConvolutionSpec& spec) override {
    bytes_ += GpuWorkingBytes(spec, tokens_);
  }

  Activation Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) override {
    const GpuMixBytes mix(spec, tokens_);
    bytes_ += mix.on_gpu;
    mixing_on_host_ = std::max(mixing_on_host_, mix.on_host);
    return DryOps::Mix(x, scores, spec);
  }

  void Rotate(const Activation& /*x*/, const RotarySpec& rotary) override {
    New(tokens_, 2 * std::ssize(rotary.frequencies));
    angle_floats_ = std::max<int64_t>(angle_floats_, 3 * std::ssize(rotary.frequencies));
  }

 private:
  // An operator may copy its input and its result.
  Activation New(int64_t count, int64_t width) override {
    bytes_ += 2 * SizeOf(precision_.attention) * count * width;
    return DryOps::New(count, width);
  }

  const bool has_state_;
  const GpuPrecision precision_;
  const int64_t longest_;
  const int64_t sequences_;
  int64_t bytes_ = 0;
  int64_t angle_floats_ = 0;
  int64_t gathered_floats_ = 0;
  int64_t kept_floats_ = 0;
  int64_t mixing_on_host_ = 0;
  int64_t spans_bytes_ = 0;
};

}  // namespace

GpuStepBytes::GpuStepBytes(const Network& network, const GpuPrecision& precision, const StepShape& step) {
  GpuLayerBytes ops(network, precision, step);
  for (const Layer& layer : network.layers) on_gpu = std::max(on_gpu, ops.Of(layer, network.hidden));
  on_gpu += SizeOf(precision.attention) * step.tokens * ops.kept_floats() + ops.spans_bytes();
  // The embeddings and the results travel as f32.
  const int64_t travelling =
      step.tokens * (network.hidden + network.labels()) + step.logit_rows * network.vocabulary;
  on_gpu += 8 * travelling + 10 * precision.expanded_weights;
  // A shortlist's named tokens, in the batch and again in a table.
  const int64_t named = 8 * step.logit_rows * network.vocabulary / Shortlist::kVocabularyPerNamed;
  on_host = 4 * (travelling + step.tokens * (2 * ops.angle_floats() + ops.gathered_floats())) +
            ops.mixing_on_host() + named + step.staging_bytes + 128 * kKiB;
}

}  // namespace ballast
