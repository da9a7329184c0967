#include "core/torch/aten_matrix.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>

#include "core/estimate/footprint.h"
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

}  // namespace

void DeviceSlice::ForEachPiece(at::ScalarType type,
                               const std::function<void(int64_t, const at::Tensor&)>& visit) const {
  const int64_t width = format.input_major ? linear.outputs : linear.inputs;
  const at::Tensor rows =
      format.quantized()
          ? ViewOf(buffer, device, slice.offset,
                   {slice.rows, CeilDiv(width, kInputsInBlock), BlockBytes(format.quantization)}, at::kByte)
          : ViewOf(buffer, device, slice.offset, {slice.rows, width}, ScalarTypeOf(format.dtype));
  const int64_t at_once = rows.scalar_type() == type
                              ? slice.rows
                              : std::max<int64_t>(kExpandedWeights / (width * format.lines_in_row()), 1);
  for (int64_t row = 0; row < slice.rows; row += at_once) {
    const int64_t first = (slice.first_row + row) * format.lines_in_row();
    at::Tensor piece = rows.slice(0, row, row + at_once);
    if (format.quantized())
      piece = Dequantize(piece, format.quantization).slice(0, 0, linear.outputs - first).narrow(1, 0, width);
    visit(first, piece.to(type));
  }
}

}  // namespace ballast
