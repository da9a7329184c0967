#include "core/torch/tune/frozen_weights.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mm.h>

#include <algorithm>
#include <array>

#include "core/cpu/cpu_product.h"
#include "core/estimate/tuning_room.h"
#include "core/formats/planar_decoding.h"
#include "core/kernels/parallel.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/aten_matrix.h"
#include "core/torch/aten_reordering.h"
#include "core/torch/views.h"

namespace ballast {
namespace {

Rows RowsOf(const at::Tensor& x) { return {x.data_ptr<float>(), x.size(0), x.size(1), x.stride(0)}; }

// Writes all the lines of some rows as f32.
void DecodeRows(const Matrix& matrix, const WeightSlice& rows, float* to) {
  const Encoding& encoding = *matrix.encoding;
  const int64_t width = matrix.width;
  if (!matrix.has_planes()) {
    ParallelFor(rows.rows, [&](int64_t row) {
      encoding.decode(rows.data + row * matrix.row_bytes(), width, to + row * encoding.lines_in_row * width);
    });
    return;
  }
  const int64_t lines = rows.rows * encoding.lines_in_row;
  const int64_t across = CeilDiv(width, Panel::kColumns);
  ParallelFor(CeilDiv(lines, Panel::kLines) * across, [&](int64_t task) {
    alignas(64) std::array<float, Panel::kLines * Panel::kColumns> values;
    const int64_t line = task / across * Panel::kLines;
    const int64_t column = task % across * Panel::kColumns;
    const Panel panel{line, std::min(Panel::kLines, lines - line), column,
                      std::min(Panel::kColumns, width - column), values.data()};
    DecodePlanar(encoding, width, rows.data, rows.planes, panel);
    for (int64_t i = 0; i < panel.lines; ++i)
      std::copy_n(&values[i * panel.columns], panel.columns, to + (line + i) * width + column);
  });
}

}  // namespace

FrozenWeights::FrozenWeights(WeightStore& weights, bool bf16, std::function<bool()> abandoned)
    : weights_(weights),
      device_(weights.gpu() == nullptr ? "cpu" : weights.gpu()->traits().torch_device),
      type_(bf16 ? at::kBFloat16 : at::kFloat),
      abandoned_(std::move(abandoned)) {}

at::Tensor FrozenWeights::OnDevice(std::span<const float> values) const { return ViewOf(values).to(device_); }

void FrozenWeights::VisitPinned(const Matrix& matrix, const WeightSlice& slice, const Visitor& visit) const {
  const Encoding& encoding = *matrix.encoding;
  const int64_t width = matrix.width;
  if (const DType* dtype = encoding.plain()) {
    if (type_ == at::kFloat || (*dtype == DType::kBF16 && reinterpret_cast<uintptr_t>(slice.data) % 2 == 0)) {
      visit(slice.first_row,
            at::from_blob(const_cast<std::byte*>(slice.data), {slice.rows, width}, ScalarTypeOf(*dtype)));
      return;
    }
  }

  const int64_t lines = encoding.lines_in_row;
  const int64_t at_once = std::max<int64_t>(kTunedWeights / (width * lines), 1);
  for (int64_t done = 0; done < slice.rows; done += at_once) {
    const int64_t rows = std::min(at_once, slice.rows - done);
    const at::Tensor piece = at::empty({rows * lines, width}, at::kFloat);
    DecodeRows(matrix, slice.Narrow(done, rows, matrix.row_bytes()), piece.data_ptr<float>());
    const int64_t first = (slice.first_row + done) * lines;
    visit(first, Operand(piece.slice(0, 0, matrix.lines - first)));  // The last tile is padded.
  }
}

void FrozenWeights::ForEachPiece(const LinearSpec& linear, const Visitor& visit) const {
  if (weights_.gpu() == nullptr) LetOthersPassUnwatched();
  const HeapPause paging;
  const Matrix& matrix = weights_.MatrixOf(linear.weight);
  const auto visit_slice = [&](const WeightSlice& slice) {
    if (weights_.gpu() != nullptr) {
      ForEachGpuPiece(matrix, matrix.lines, slice, device_, type_, visit);
      return;
    }
    const HeapPause computing(HeapPause::kResumed);
    VisitPinned(matrix, slice, visit);
  };
  weights_.ForEachSlice(linear.weight, visit_slice, abandoned_);
}

void FrozenWeights::Multiply(const at::Tensor& in, const at::Tensor& piece, bool transposed,
                             const at::Tensor& out, bool overwrite) const {
  if (weights_.gpu() == nullptr && type_ == at::kFloat) {
    CpuProduct(RowsOf(in), RowsOf(out), Encoding::Of(DTypeOf(piece)),
               {.input_major = !transposed, .overwrite = overwrite})
        .AddSlice(0, piece.size(0), static_cast<const std::byte*>(piece.const_data_ptr()));
    return;
  }
  const at::Tensor product = at::mm(in, transposed ? piece.t() : piece);
  if (overwrite) {
    out.copy_(product);
  } else {
    out.add_(product);
  }
}

void FrozenWeights::Product(const at::Tensor& x, const LinearSpec& linear, bool forward, const at::Tensor& y,
                            bool overwrite) const {
  const ProductOrders orders = weights_.OrdersOf(linear);
  const Reordering& out_order = forward ? orders.outputs : orders.inputs;
  const at::Tensor in = InStoredOrder(x, forward ? orders.inputs : orders.outputs, type_);
  const at::Tensor out = out_order.empty() ? y : at::empty(y.sizes(), y.options());
  const bool fresh = overwrite || !out_order.empty();
  const bool splits_output = forward != weights_.InputMajor(linear);
  ForEachPiece(linear, [&](int64_t first, const at::Tensor& rows) {
    if (splits_output) {
      Multiply(in, rows, true, out.narrow(1, first, rows.size(0)), fresh);
    } else {
      Multiply(in.narrow(1, first, rows.size(0)), rows, false, out, fresh && first == 0);
    }
  });
  if (!out_order.empty()) RestoreColumns(out, out_order, y, overwrite);
}

void FrozenWeights::Forward(const at::Tensor& x, const LinearSpec& linear, const at::Tensor& y,
                            bool overwrite) const {
  Product(x, linear, /*forward=*/true, y, overwrite);
  if (linear.bias != kNoWeight)
    y.add_(OnDevice({weights_.Vector(linear.bias), static_cast<size_t>(linear.outputs)}));
}

void FrozenWeights::Backward(const at::Tensor& dy, const LinearSpec& linear, const at::Tensor& dx) const {
  {
    // What follows this matrix in the layout is what the backward pass has just finished with.
    const HeapPause paging;
    weights_.Want({&linear.weight, 1});
  }
  Product(dy, linear, /*forward=*/false, dx, /*overwrite=*/false);
}

}  // namespace ballast
