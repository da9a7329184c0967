#include "core/torch/tune/frozen_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>

#include "core/cpu/cpu_product.h"
#include "core/estimate/tuning_room.h"
#include "core/kernels/parallel.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

Rows RowsOf(const at::Tensor& x) { return {x.data_ptr<float>(), x.size(0), x.size(1), x.stride(0)}; }

DType DTypeOf(const at::Tensor& x) {
  if (x.scalar_type() == at::kFloat) return DType::kF32;
  return x.scalar_type() == at::kHalf ? DType::kF16 : DType::kBF16;
}

}  // namespace

FrozenWeights::FrozenWeights(ModelWeights& weights, bool bf16, std::function<bool()> abandoned)
    : weights_(weights),
      device_(weights.gpu() == nullptr ? "cpu" : weights.gpu()->traits().torch_device),
      type_(bf16 ? at::kBFloat16 : at::kFloat),
      abandoned_(std::move(abandoned)) {}

at::Tensor FrozenWeights::OnDevice(std::span<const float> values) const { return ViewOf(values).to(device_); }

void FrozenWeights::VisitPinned(const LinearSpec& linear, int64_t first, int64_t count, const std::byte* data,
                                const Visitor& visit) const {
  const MatrixFormat format = weights_.FormatOf(linear);
  const int64_t width = format.input_major ? linear.outputs : linear.inputs;
  const int64_t row_bytes =
      format.quantized() ? TileBytes(format.quantization, width) : width * SizeOf(format.dtype);
  const bool in_place =
      !format.quantized() &&
      (type_ == at::kFloat || (format.dtype == DType::kBF16 && reinterpret_cast<uintptr_t>(data) % 2 == 0));
  if (in_place) {
    visit(first, at::from_blob(const_cast<std::byte*>(data), {count, width}, ScalarTypeOf(format.dtype)));
    return;
  }
  const int64_t lines = format.lines_in_row();
  const int64_t at_once = std::max<int64_t>(kTunedWeights / (width * lines), 1);
  for (int64_t done = 0; done < count; done += at_once) {
    const int64_t rows = std::min(at_once, count - done);
    const at::Tensor piece = at::empty({rows * lines, width}, at::kFloat);
    ParallelFor(rows, [&, to = piece.data_ptr<float>()](int64_t row) {
      const std::byte* from = data + (done + row) * row_bytes;
      format.quantized() ? DequantizeTile(format.quantization, from, width, to + row * lines * width)
                         : Widen(from, format.dtype, width, to + row * width);
    });
    const int64_t line = (first + done) * lines;
    visit(line, Operand(format.quantized() ? piece.slice(0, 0, linear.outputs - line) : piece));
  }
}

void FrozenWeights::ForEachPiece(const LinearSpec& linear, bool read_ahead, const Visitor& visit) const {
  const HeapPause paging;
  if (abandoned_()) throw CancelledError();
  if (weights_.gpu() != nullptr) {
    const size_t matrix = weights_.GpuPlaceOf(linear.weight);
    const DeviceWeights::Pass pass(weights_.on_gpu(), matrix);
    for (const DeviceWeights::Slice& slice : weights_.on_gpu().SlicesOf(matrix))
      DeviceSlice{pass.Use(slice), device_, slice, linear, weights_.FormatOf(linear)}.ForEachPiece(type_,
                                                                                                   visit);
    return;
  }
  const int64_t rows = weights_.RowsOf(linear.weight);
  const int64_t at_once = weights_.SliceRows(linear.weight);
  for (int64_t first = 0; first < rows; first += at_once) {
    const int64_t count = std::min(at_once, rows - first);
    const PinnedRows pinned = weights_.PinRows(linear.weight, first, count, read_ahead);
    const HeapPause computing(HeapPause::kResumed);
    VisitPinned(linear, first, count, pinned.data, visit);
  }
}

void FrozenWeights::Multiply(const at::Tensor& in, const at::Tensor& piece, bool transposed,
                             const at::Tensor& out, bool overwrite) const {
  if (weights_.gpu() == nullptr && type_ == at::kFloat) {
    CpuProduct(RowsOf(in), RowsOf(out), {.dtype = DTypeOf(piece), .input_major = !transposed}, overwrite)
        .AddSlice(0, piece.size(0), static_cast<const std::byte*>(piece.const_data_ptr()));
    return;
  }
  const at::Tensor product = at::mm(in, transposed ? piece.t() : piece);
  overwrite ? out.copy_(product) : out.add_(product);
}

void FrozenWeights::Product(const at::Tensor& x, const LinearSpec& linear, bool forward, const at::Tensor& y,
                            bool overwrite) const {
  const at::Tensor in = Operand(x);
  const bool splits_output = forward != weights_.FormatOf(linear).input_major;
  // What follows a matrix in the file's order is what the backward pass has just finished with.
  ForEachPiece(linear, forward, [&](int64_t first, const at::Tensor& rows) {
    if (splits_output) {
      Multiply(in, rows, true, y.narrow(1, first, rows.size(0)), overwrite);
    } else {
      Multiply(in.narrow(1, first, rows.size(0)), rows, false, y, overwrite && first == 0);
    }
  });
}

void FrozenWeights::Forward(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y,
                            bool overwrite) const {
  Product(x, linear, true, y, overwrite);
  if (linear.bias != kNoWeight)
    y.add_(OnDevice({weights_.Vector(linear.bias), static_cast<size_t>(linear.outputs)}));
}

void FrozenWeights::Backward(const at::Tensor& dy, const LinearSpec& linear, const at::Tensor& dx) const {
  Product(dy, linear, false, dx, false);
}

}  // namespace ballast
