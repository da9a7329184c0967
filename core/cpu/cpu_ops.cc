#include "core/cpu/cpu_ops.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/base/error.h"
#include "core/cpu/cpu_product.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/matmul.h"

namespace ballast {

Activation CpuOps::Gather(WeightId table, std::span<const int32_t> rows) {
  Activation out(std::ssize(rows), network_.hidden);
  for (int64_t i = 0; i < std::ssize(rows); ++i) weights_.ReadRow(table, rows[i], out.rows()[i]);
  return out;
}

Activation CpuOps::Select(const Activation& x, std::span<const int32_t> rows) {
  Activation out(std::ssize(rows), x.rows().width);
  for (int64_t i = 0; i < std::ssize(rows); ++i)
    std::copy_n(x.rows()[rows[i]], x.rows().width, out.rows()[i]);
  return out;
}

Activation CpuOps::Average(const Activation& x) {
  Activation out(std::ssize(batch_.segments), x.rows().width);
  for (int64_t i = 0; const Segment& segment : batch_.segments)
    SentencePooling().Apply(x.rows()[segment.first_row], x.rows().width, segment.attended, out.rows()[i++]);
  return out;
}

void CpuOps::MultiplyByBase(const Rows& x, const LinearSpec& linear, const Rows& y, bool overwrite) {
  CpuProduct product(x, y, weights_.FormatOf(linear), overwrite, bf16_);
  const int64_t rows = weights_.RowsOf(linear.weight);
  const int64_t slice_rows = weights_.SliceRows(linear.weight);
  for (int64_t first = 0; first < rows; first += slice_rows) {
    const int64_t count = std::min(slice_rows, rows - first);
    if (batch_.abandoned()) throw CancelledError();
    product.AddSlice(first, count, weights_.PinRows(linear.weight, first, count).data);
  }
}

void CpuOps::Multiply(const Rows& x, const LinearSpec& linear, const Rows& y, bool overwrite) {
  MultiplyByBase(x, linear, y, overwrite);
  ForEachAdapted(batch_.adapted, linear,
                 [&](int64_t row, int64_t count, AdapterWeights& weights, const AdapterModule& module) {
                   const auto multiply = [&](const Rows& in, bool up, const Rows& out) {
                     CpuProduct product(in, out, {(up ? module.up : module.down).dtype}, !up);
                     weights.ForEachSlice(module, up, std::bind_front(&CpuProduct::AddSlice, &product));
                   };
                   const Activation narrow(count, module.rank());
                   multiply(x.Slice(row, count), false, narrow.rows());
                   for (float& value : std::span(narrow.rows().data, count * module.rank()))
                     value *= module.scale;
                   multiply(narrow.rows(), true, y.Slice(row, count));
                 });
  if (const float* bias = weights_.Vector(linear.bias))
    ballast::Add(y, {const_cast<float*>(bias), y.count, y.width, 0});
}

Activation CpuOps::Linear(const Activation& x, const LinearSpec& linear) {
  Activation y(x.rows().count, linear.outputs);
  Multiply(x.rows(), linear, y.rows(), true);
  return y;
}

void CpuOps::AddLinear(const Activation& sum, const Activation& x, const LinearSpec& linear) {
  Multiply(x.rows(), linear, sum.rows(), false);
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

void CpuOps::Rotate(const Activation& x, size_t rotary) {
  Activation& angles = angles_[rotary];
  if (angles.rows().data == nullptr) {
    const RotarySpec& spec = network_.rotaries[rotary];
    const int64_t half = std::ssize(spec.frequencies);
    angles = Activation(x.rows().count, 2 * half);
    for (int64_t token = 0; token < x.rows().count; ++token)
      spec.WriteAngles(batch_.positions[token], angles.rows()[token], angles.rows()[token] + half);
  }
  ballast::Rotate(x.rows(), angles.rows());
}

void CpuOps::Activate(const Activation& x, ActivationFunction function, const Activation* factor) {
  ballast::Activate(x.rows(), function, factor == nullptr ? nullptr : &factor->rows());
}

}  // namespace ballast
