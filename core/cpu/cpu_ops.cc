#include "core/cpu/cpu_ops.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/cpu/cpu_experts.h"
#include "core/cpu/cpu_linears.h"
#include "core/kernels/average.h"
#include "core/kernels/delta_rule.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/scan.h"

namespace ballast {

Activation CpuOps::Gather(WeightId table, int64_t width, std::span<const int32_t> rows) {
  Activation out(std::ssize(rows), width);
  for (int64_t i = 0; i < std::ssize(rows); ++i) weights_.ReadRow(table, rows[i], out.rows()[i]);
  return out;
}

Activation CpuOps::Select(const Activation& x, std::span<const int32_t> rows) {
  Activation out(std::ssize(rows), x.rows().width);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::copy_n(x.rows()[rows[i]], x.rows().width, out.rows()[i]);
  return out;
}

Activation CpuOps::Deinterleave(const Activation& x, std::span<const int64_t> parts) {
  const Rows& in = x.rows();
  const int64_t run = std::reduce(parts.begin(), parts.end());
  Activation out(in.count, in.width);
  for (int64_t row = 0; row < in.count; ++row) {
    float* to = out.rows()[row];
    for (int64_t first = 0; const int64_t part : parts) {
      for (int64_t at = first; at < in.width; at += run) to = std::copy_n(in[row] + at, part, to);
      first += part;
    }
  }
  return out;
}

Activation CpuOps::Average(const Activation& x) {
  Activation out(std::ssize(batch_.segments), x.rows().width);
  for (int64_t i = 0; const Segment& segment : batch_.segments)
    AverageRows(x.rows().Slice(segment.first_row, segment.count), segment.attended, out.rows()[i++]);
  return out;
}

Activation CpuOps::Linear(const Activation& x, const LinearSpec& linear) {
  return Linears(x, {&linear, 1})[0];
}

std::vector<Activation> CpuOps::Linears(const Activation& x, std::span<const LinearSpec> linears) {
  std::vector<Activation> results;
  std::vector<Rows> ys;
  for (const LinearSpec& linear : linears)
    ys.push_back(results.emplace_back(x.rows().count, linear.outputs).rows());
  MultiplyOnCpu(weights_, linears, x.rows(), ys, OptionsFor(/*overwrite=*/true), bf16_);
  return results;
}

void CpuOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  MultiplyOnCpu(weights_, {&linear, 1}, x.rows(), {&sum.rows(), 1}, OptionsFor(/*overwrite=*/false), bf16_);
}

void CpuOps::NormalizeInto(const Rows& x, const NormSpec& norm, const Rows& out) const {
  const int64_t columns = x.width / norm.groups;
  for (int64_t first = 0; first < x.width; first += columns) {
    ballast::Normalize(x.Columns(first, columns), norm.width, weights_.Vector(norm.weight) + first,
                       weights_.Vector(norm.bias), norm.epsilon, norm.centred, out.Columns(first, columns));
  }
}

Activation CpuOps::Normalize(const Activation& x, const NormSpec& norm) {
  Activation y(x.rows().count, x.rows().width);
  NormalizeInto(x.rows(), norm, y.rows());
  return y;
}

void CpuOps::NormalizeInPlace(const Activation& x, const NormSpec& norm) {
  NormalizeInto(x.rows(), norm, x.rows());
}

void CpuOps::Add(const Activation& sum, const Activation& x) { ballast::Add(sum.rows(), x.rows()); }

void CpuOps::Rotate(const Activation& x, const RotarySpec& rotary) {
  Activation& angles = angles_[&rotary];
  if (angles.rows().data == nullptr) {
    const int64_t half = std::ssize(rotary.frequencies);
    angles = Activation(x.rows().count, 2 * half);
    rotary.WriteAngles(batch_, angles.rows().Columns(0, half), angles.rows().Columns(half, half));
  }
  ballast::Rotate(x.rows(), rotary.head_size, angles.rows());
}

void CpuOps::Scale(const Activation& x, float factor) {
  for (int64_t row = 0; row < x.rows().count; ++row) {
    for (float& value : std::span(x.rows()[row], x.rows().width)) value *= factor;
  }
}

void CpuOps::ScaleByWeight(const Activation& x, WeightId factor) { Scale(x, *weights_.Vector(factor)); }

void CpuOps::GateRows(const Activation& x, const Activation& gate) {
  for (int64_t row = 0; row < x.rows().count; ++row) {
    const float factor = 1 / (1 + std::exp(-*gate.rows()[row]));
    for (float& value : std::span(x.rows()[row], x.rows().width)) value *= factor;
  }
}

Activation CpuOps::Mix(const Activation& x, const Activation& scores, const ExpertsSpec& spec) {
  return MixOnCpu(weights_, spec, x.rows(), scores.rows(), batch_.abandoned, bf16_);
}

void CpuOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ballast::Activate(x.rows(), function, factor == nullptr ? nullptr : &factor->rows());
}

Activation CpuOps::Attend(const Activation& queries, const Activation& keys, const Activation& values,
                          const AttentionSpec& spec) {
  Activation out(queries.rows().count, queries.rows().width);
  state_.Attend(queries.rows(), keys.rows(), values.rows(), spec, weights_, out.rows());
  return out;
}

void CpuOps::Convolve(const Activation& x, const ConvolutionSpec& spec) {
  const Convolution convolution{spec.width, weights_.Vector(spec.weight), weights_.Vector(spec.bias),
                                spec.silu};
  state_.Recur({spec.layer,
                0,
                spec.state_floats(),
                {x.rows()},
                [convolution](std::span<const Rows> rows, float* past) {
                  ballast::Convolve(rows[0], convolution, past);
                }});
}

Activation CpuOps::ApplyDeltaRule(const Activation& qkv, const Activation& strengths, const Activation& dt,
                                  const DeltaRuleSpec& spec) {
  Activation out(qkv.rows().count, spec.sizes.value_width());
  const auto kernel = [&spec, &weights = weights_](std::span<const Rows> rows, float* state) {
    ballast::ApplyDeltaRule({spec.sizes, rows[0], rows[1], rows[2], rows[3], weights.Vector(spec.dt_bias),
                             weights.Vector(spec.a), state});
  };
  state_.Recur({spec.layer,
                spec.state_offset,
                spec.state_floats(),
                {qkv.rows(), strengths.rows(), dt.rows(), out.rows()},
                kernel});
  return out;
}

Activation CpuOps::Scan(const Activation& x, const Activation& dt, const Activation& b, const Activation& c,
                        const SelectiveScanSpec& spec) {
  Activation out(x.rows().count, x.rows().width);
  const auto kernel = [&spec, &weights = weights_](std::span<const Rows> rows, float* state) {
    ballast::Scan({spec.sizes, rows[0], rows[1], rows[2], rows[3], rows[4], weights.Vector(spec.dt_bias),
                   weights.Vector(spec.a), weights.Vector(spec.d), state});
  };
  state_.Recur({spec.layer,
                spec.state_offset,
                spec.state_floats(),
                {x.rows(), dt.rows(), b.rows(), c.rows(), out.rows()},
                kernel});
  return out;
}

}  // namespace ballast
