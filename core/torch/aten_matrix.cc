#include "core/torch/aten_matrix.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>

#include "core/torch/views.h"

namespace ballast {
namespace {

// `tiles` is bytes, [tile][block][byte]. The result is f32, [output][input], with the padding.
at::Tensor Dequantize(const at::Tensor& tiles, Quantization quantization) {
  const int64_t count = tiles.size(0);
  const int64_t blocks = tiles.size(1);
  const auto by_output = [](const at::Tensor& values) {
    return values.transpose(1, 2).unsqueeze(3).unsqueeze(4);
  };
  const at::Tensor header = tiles.narrow(2, 0, kScalesBytes);
  const at::Tensor scales = by_output(header.view(at::kHalf).to(at::kFloat));
  const at::Tensor steps = tiles.slice(2, kScalesBytes);
  const bool wide = quantization == Quantization::kInt8;
  const int64_t run = wide ? 2 : 8;
  at::Tensor out = at::empty({count, kOutputsInTile, blocks, kInputsInBlock / run, run},
                             tiles.options().dtype(at::kFloat));
  const at::Tensor values =
      steps.unflatten(2, {kInputsInBlock / run, kOutputsInTile, -1}).permute({0, 3, 1, 2, 4});
  if (wide) {
    out.copy_(values.view(at::kChar));
  } else {
    out.narrow(4, 0, 4).copy_(values.bitwise_and(15));
    out.narrow(4, 4, 4).copy_(values.bitwise_right_shift(4));
    out.sub_(by_output(header.view(at::kShort).bitwise_and(15).to(at::kFloat)));
  }
  return out.mul_(scales).view({count * kOutputsInTile, -1});
}

// out = kept * out + scale * in * factor. An adapter is paged on the host, so each slice is copied up.
void MultiplyByFactor(WeightStore& adapter, WeightId factor, const at::Tensor& in, const at::Tensor& out,
                      int kept, float scale) {
  const Matrix& matrix = adapter.MatrixOf(factor);
  adapter.ForEachSlice(factor, [&](const WeightSlice& slice) {
    const at::Tensor bytes = ViewOf(std::span(slice.data, slice.rows * matrix.row_bytes()))
                                 .to(in.device(), at::kByte, /*non_blocking=*/false, /*copy=*/true);
    const at::Tensor lines =
        bytes.view(ScalarTypeOf(*matrix.encoding->plain())).view({slice.rows, -1}).to(in.scalar_type());
    out.narrow(1, slice.first_row, slice.rows).addmm_(in, lines.t(), kept, scale);
  });
}

}  // namespace

void MultiplyByGpuSlices(const WeightStore& weights, const LinearSpec& linear, const at::Tensor& x,
                         const at::Tensor& y, bool overwrite,
                         const std::function<void(const SliceVisitor&)>& for_each_slice) {
  const bool input_major = weights.InputMajor(linear);
  const Matrix matrix{.encoding = weights.MatrixOf(linear.weight).encoding,
                      .lines = input_major ? linear.inputs : linear.outputs,
                      .width = input_major ? linear.outputs : linear.inputs};
  // A matrix in the model's usual type is multiplied in that, in place. Any other is decoded to the result's.
  const bool usual = matrix.encoding == &Encoding::Of(weights.matrix_dtype());
  const at::ScalarType type = usual ? ScalarTypeOf(weights.matrix_dtype()) : y.scalar_type();
  const bool converts = type != y.scalar_type();
  const at::Tensor input = x.to(type);
  const at::Tensor output = converts ? at::empty(y.sizes(), y.options().dtype(type)) : y;
  const auto add = [&](int64_t first, const at::Tensor& lines) {
    const int kept = (overwrite || converts) && (first == 0 || !input_major) ? 0 : 1;
    if (input_major) {
      output.addmm_(input.narrow(1, first, lines.size(0)), lines, kept);
    } else {
      output.narrow(1, first, lines.size(0)).addmm_(input, lines.t(), kept);
    }
  };
  for_each_slice([&](const WeightSlice& slice) { ForEachGpuPiece(matrix, slice, y.device(), type, add); });
  if (converts && overwrite) y.copy_(output);
  if (converts && !overwrite) y.add_(output.to(y.scalar_type()));
}

void MultiplyOnGpu(WeightStore& weights, const LinearSpec& linear, const at::Tensor& x, const at::Tensor& y,
                   const LinearOptions& options) {
  MultiplyByGpuSlices(weights, linear, x, y, options.overwrite, [&](const SliceVisitor& visit) {
    weights.ForEachSlice(linear.weight, visit, options.abandoned);
  });
  const auto adapt = [&](int64_t row, int64_t count, WeightStore& adapter, const AdapterFactors& factors) {
    const at::Tensor narrow = at::empty({count, factors.rank()}, x.options());
    MultiplyByFactor(adapter, factors.down.weight, x.narrow(0, row, count), narrow, 0, 1);
    MultiplyByFactor(adapter, factors.up.weight, narrow, y.narrow(0, row, count), 1, factors.scale);
  };
  ForEachAdapted(options.adapted, linear, adapt);
  if (linear.bias != kNoWeight) y.add_(VectorOnGpu(weights, linear.bias, y.device()));
}

at::Tensor VectorOnGpu(const WeightStore& weights, WeightId id, c10::Device device) {
  const Matrix& matrix = weights.MatrixOf(id);
  const WeightSlice place = weights.SmallOnGpu(id);
  return ViewOf(*place.buffer, device, place.offset, {matrix.lines * matrix.width},
                ScalarTypeOf(weights.gpu_dtype()));
}

void ForEachGpuPiece(const Matrix& matrix, const WeightSlice& slice, c10::Device device, at::ScalarType type,
                     const std::function<void(int64_t, const at::Tensor&)>& visit) {
  const Encoding& encoding = *matrix.encoding;
  const Quantization* tiles = encoding.tiles();
  const int64_t blocks = CeilDiv(matrix.width, encoding.block_width);
  const at::Tensor rows =
      tiles != nullptr
          ? ViewOf(*slice.buffer, device, slice.offset, {slice.rows, blocks, encoding.block_bytes}, at::kByte)
          : ViewOf(*slice.buffer, device, slice.offset, {slice.rows, matrix.width},
                   ScalarTypeOf(*encoding.plain()));
  const int64_t at_once =
      rows.scalar_type() == type
          ? slice.rows
          : std::max<int64_t>(kExpandedWeights / (matrix.width * encoding.lines_in_row), 1);
  for (int64_t row = 0; row < slice.rows; row += at_once) {
    const int64_t first = (slice.first_row + row) * encoding.lines_in_row;
    at::Tensor piece = rows.slice(0, row, row + at_once);
    if (tiles != nullptr)
      piece = Dequantize(piece, *tiles).slice(0, 0, matrix.lines - first).narrow(1, 0, matrix.width);
    visit(first, piece.to(type));
  }
}

}  // namespace ballast
