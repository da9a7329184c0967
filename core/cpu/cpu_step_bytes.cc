#include "core/cpu/cpu_step_bytes.h"

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <set>

#include "core/cpu/cpu_experts.h"
#include "core/cpu/cpu_state.h"
#include "core/kernels/kv_layout.h"
#include "core/kernels/matmul.h"
#include "core/kernels/matmul_blocks.h"
#include "core/kernels/matmul_quantized.h"
#include "core/nn/dry_ops.h"

namespace ballast {
namespace {

// Allocates as CpuOps does, and notes the most that is alive at once.
class ArenaPeak final : public DryOps {
 public:
  // An encoder may pool as many segments as it has tokens.
  ArenaPeak(const Network& network, const StepShape& step)
      : DryOps(step.tokens, network.generates() ? step.logit_rows : step.tokens),
        has_state_(network.generates()),
        spilled_(step.staging_bytes > 0),
        step_(step) {
    if (spilled_) Take(Activation::Footprint(1, step.staging_bytes / 4));
  }

  int64_t peak() const { return peak_; }

  // With few tokens, each may round the input in its own way. A step of more may stand for one of fewer.
  std::vector<Activation> Linears(const Activation& x, std::span<const LinearSpec> linears) override {
    std::vector<Activation> results = DryOps::Linears(x, linears);
    const Rows few{.count = std::min(x.rows().count, kLeastTokensToPack - 1), .width = x.rows().width};
    const int64_t bytes = std::max(QuantizedInput::Bytes(few), BlockInput::Bytes(few));
    peak_ = std::max(peak_, live_ + std::ssize(linears) * Activation::Footprint(1, bytes / 4));
    return results;
  }

  Activation Attend(const Activation& queries, const Activation& keys, const Activation& values,
                    const AttentionSpec& spec) override {
    Activation out = DryOps::Attend(queries, keys, values, spec);
    if (!has_state_)
      TakeBriefly(CeilDiv(tokens_, kBlockTokens), KvLayout{spec.kv_heads, spec.head_size}.block_bytes() / 4);
    const int64_t floats = SpanSumFloats(spec, step_.longest);
    const Activation span_sums = floats * step_.decodes() > 0 ? New(step_.decodes(), floats) : Activation();
    if (spilled_) TakeBriefly(tokens_, 2 * spec.heads);
    return out;
  }

  Activation Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) override {
    Activation out = DryOps::Mix(x, scores, spec);
    TakeBriefly(1, CpuMixFloats(spec, tokens_));
    return out;
  }

  void Convolve(const Activation& x, const ConvolutionSpec& spec) override {
    Recur(spec.state_floats(), {x});
  }

  Activation ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                            const DeltaRuleSpec& spec) override {
    Activation out = DryOps::ApplyDeltaRule(qkv, strengths, dt, spec);
    Recur(spec.state_floats(), {qkv, strengths, dt, out});
    return out;
  }

  Activation Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                  const SelectiveScanSpec& spec) override {
    Activation out = DryOps::Scan(x, dt, b, c, spec);
    Recur(spec.state_floats(), {x, dt, b, c, out});
    return out;
  }

  void Rotate(const Activation& /*x*/, const RotarySpec& rotary) override {
    if (rotaries_.insert(&rotary).second)
      Take(Activation::Footprint(tokens_, 2 * std::ssize(rotary.frequencies)));
  }

 private:
  struct Counted final : Activation::Storage {
    Counted(int64_t& all, int64_t own) : live(all), bytes(own) {}
    ~Counted() override { live -= bytes; }

    int64_t& live;
    const int64_t bytes;
  };

  void Take(int64_t bytes) {
    live_ += bytes;
    peak_ = std::max(peak_, live_);
  }

  void TakeBriefly(int64_t count, int64_t width) {
    peak_ = std::max(peak_, live_ + Activation::Footprint(count, width));
  }

  // Drafted tokens' operands last until the step's end, and advance a copy of the state.
  void Recur(int64_t floats, std::initializer_list<Activation> operands) {
    if (step_.drafted == 0) return;
    int64_t width = 0;
    for (const Activation& operand : operands) width += operand.rows().width;
    Take(Activation::Footprint(step_.drafted, width));
    TakeBriefly(1, floats);
  }

  Activation New(int64_t count, int64_t width) override {
    const int64_t bytes = Activation::Footprint(count, width);
    Take(bytes);
    return {std::make_shared<Counted>(live_, bytes), {nullptr, count, width, width}};
  }

  // A product copies its input, as integers or packed in tiles, whichever its weights' encoding calls for.
  void Multiply(const Activation& x, const LinearSpec& /*linear*/) override {
    TakeBriefly(1, QuantizedInput::Bytes(x.rows()) / 4);
    TakeBriefly(1, BlockInput::Bytes(x.rows()) / 4);
    if (x.rows().count >= kLeastTokensToPack) TakeBriefly(1, PackedInput::Floats(x.rows()));
  }

  const bool has_state_;
  const bool spilled_;
  const StepShape step_;
  std::set<const RotarySpec*> rotaries_;  // Their angles last until the step's end.
  int64_t live_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

int64_t CpuArenaBytes(const Network& network, const StepShape& step) {
  ArenaPeak ops(network, step);
  network.Forward(ops);
  return ops.peak();
}

}  // namespace ballast
