#include "core/torch/aten_matrix.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>

#include "core/nn/step_size.h"
#include "core/torch/aten_blocks.h"
#include "core/torch/aten_planar.h"
#include "core/torch/aten_reordering.h"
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

// Some rows of a slice, as lines of `width` or more values, in whatever type they decode to.
at::Tensor LinesOf(const Encoding& encoding, int64_t width, const WeightSlice& rows, c10::Device device) {
  const auto view = [&](at::IntArrayRef sizes, at::ScalarType type) {
    return ViewOf(*rows.buffer, device, rows.offset, sizes, type);
  };
  const int64_t blocks = CeilDiv(width, encoding.block_width);
  if (const DType* dtype = encoding.plain()) return view({rows.rows, width}, ScalarTypeOf(*dtype));
  if (const Quantization* tiles = encoding.tiles())
    return Dequantize(view({rows.rows, blocks, encoding.block_bytes}, at::kByte), *tiles);
  if (const BlockType* type = encoding.blocks()) {
    return DecodeBlockTensor(*type, view({rows.rows * blocks, encoding.block_bytes}, at::kByte))
        .view({rows.rows, width});
  }
  return DecodePlanarOnGpu(encoding, width, rows, device);
}

}  // namespace

void MultiplyByGpuSlices(const WeightStore& weights, const LinearSpec& linear, const at::Tensor& x,
                         const at::Tensor& y, bool overwrite,
                         const std::function<void(const SliceVisitor&)>& for_each_slice,
                         const PieceWalk& walk) {
  const bool input_major = weights.InputMajor(linear);
  const Matrix& matrix = weights.MatrixOf(linear.weight);
  const ProductOrders orders = weights.OrdersOf(linear);
  // A matrix in the model's usual type is multiplied in that, in place. Any other is decoded to the result's.
  const bool usual = matrix.encoding == &Encoding::Of(weights.matrix_dtype());
  const at::ScalarType type = usual ? ScalarTypeOf(weights.matrix_dtype()) : y.scalar_type();
  const bool converts = type != y.scalar_type() || !orders.outputs.empty();
  const at::Tensor input = InStoredOrder(x, orders.inputs, type);
  const at::Tensor output = converts ? at::empty(y.sizes(), y.options().dtype(type)) : y;
  const auto add_to = [&](const at::Tensor& in, const at::Tensor& out, int64_t first,
                          const at::Tensor& lines) {
    const bool fresh = overwrite || converts;
    if (!input_major) {
      out.narrow(1, first, lines.size(0)).addmm_(in, lines.t(), fresh ? 0 : 1);
      return;
    }
    // It may be several matrices, one after another, each with an equal run of the outputs.
    const int64_t first_input = first % linear.inputs;
    out.narrow(1, first / linear.inputs * matrix.width, matrix.width)
        .addmm_(in.narrow(1, first_input, lines.size(0)), lines, fresh && first_input == 0 ? 0 : 1);
  };
  const auto add = [&](int64_t first, const at::Tensor& lines) {
    for (int64_t row = 0; row < x.size(0); row += kStepTokens)
      add_to(input.slice(0, row, row + kStepTokens), output.slice(0, row, row + kStepTokens), first, lines);
  };
  const int64_t line_count = linear.inputs * linear.outputs / matrix.width;
  for_each_slice([&](const WeightSlice& slice) { walk(matrix, line_count, slice, y.device(), type, add); });
  if (converts) RestoreColumns(output, orders.outputs, y, overwrite);
}

at::Tensor VectorOnGpu(const WeightStore& weights, WeightId id, c10::Device device) {
  if (id == kNoWeight) return {};
  const Matrix& matrix = weights.MatrixOf(id);
  const WeightSlice place = weights.SmallOnGpu(id);
  return ViewOf(*place.buffer, device, place.offset, {matrix.lines * matrix.width},
                ScalarTypeOf(weights.gpu_dtype()));
}

void ForEachGpuPiece(const Matrix& matrix, int64_t lines, const WeightSlice& slice, c10::Device device,
                     at::ScalarType type, const PieceVisitor& visit) {
  const Encoding& encoding = *matrix.encoding;
  // Decoding with planes takes four times the temporaries.
  const int64_t values =
      matrix.has_planes() ? std::min(kExpandedWeights, matrix.lines * matrix.width) / 4 : kExpandedWeights;
  const bool in_place = encoding.plain() != nullptr && ScalarTypeOf(*encoding.plain()) == type;
  const int64_t at_once =
      in_place ? slice.rows : std::max<int64_t>(values / (matrix.width * encoding.lines_in_row), 1);
  for (int64_t row = 0; row < slice.rows; row += at_once) {
    const WeightSlice rows = slice.Narrow(row, std::min(at_once, slice.rows - row), matrix.row_bytes());
    const int64_t first = rows.first_row * encoding.lines_in_row;
    // Tiles are padded.
    visit(first, LinesOf(encoding, matrix.width, rows, device)
                     .slice(0, 0, lines - first)
                     .narrow(1, 0, matrix.width)
                     .to(type));
  }
}

}  // namespace ballast
