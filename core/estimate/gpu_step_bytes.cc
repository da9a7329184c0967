#include "core/estimate/gpu_step_bytes.h"

#include <algorithm>
#include <map>

#include "core/base/units.h"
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
        longest_(step.longest) {}

  int64_t Of(const Layer& layer, int64_t hidden) {
    const Activation x = Stream(hidden);
    bytes_ = 0;
    layer.Run(*this, x);
    return bytes_;
  }

  // The widest table of angles that the host writes, in floats for each token.
  int64_t angle_floats() const { return angle_floats_; }

  // One sequence's keys and values, again if attention takes another type, and the masks.
  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override {
    int64_t seen = has_state_ ? longest_ : tokens_;
    if (has_state_ && spec.window > 0) seen = std::min(seen, spec.window + tokens_ + kBlockTokens);
    seen = RoundUp(seen, kBlockTokens);
    const int64_t size = SizeOf(precision_.attention);
    const int64_t elements =
        seen * 2 * spec.kv_heads * KvLayout{spec.kv_heads, spec.head_size}.gpu_head_size();
    bytes_ += elements * (SizeOf(precision_.kv) + (precision_.kv != precision_.attention ? size : 0));
    // An encoder keeps a mask for its windowed layers beside that of the others.
    if (tokens_ > 1) bytes_ += (!has_state_ && spec.window > 0 ? 4 : 2) * size * tokens_ * seen;
    return DryOps::Attend(queries, keys, values, spec);
  }

  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override {
    const int64_t states = 2 * std::min(tokens_, ScanTokens(spec.sizes)) + 1;
    bytes_ += 4 * (states * spec.state_floats() + spec.state_offset);
    return DryOps::Scan(x, dt, b, c, spec);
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
  int64_t bytes_ = 0;
  int64_t angle_floats_ = 0;
};

}  // namespace

GpuStepBytes::GpuStepBytes(const Network& network, const GpuPrecision& precision, const StepShape& step) {
  GpuLayerBytes ops(network, precision, step);
  for (const Layer& layer : network.layers) on_gpu = std::max(on_gpu, ops.Of(layer, network.hidden));
  // The embeddings and the results travel as f32.
  const int64_t travelling =
      step.tokens * (network.hidden + network.labels()) + step.logit_rows * network.vocabulary;
  on_gpu += 8 * travelling + 10 * precision.expanded_weights;
  on_host = 4 * (travelling + 2 * step.tokens * ops.angle_floats()) + step.staging_bytes + 128 * kKiB;
}

int64_t ScanTokens(const ScanSpec& scan) {
  return std::max<int64_t>(16 * kMiB / (4 * scan.channels * scan.state_size), 1);
}

}  // namespace ballast
