#include "core/torch/gpu/kernel_products.h"

#include <algorithm>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/estimate/gpu_mix_bytes.h"

namespace ballast {
namespace {

// A vector's capacity doubles, and its old and new memory are both held while it does.
constexpr size_t kMostPieces = 1024;
static_assert(3 * kMostPieces / 2 * sizeof(gpu::ProductPiece) <= kPieceTableBytes);

// Tiles are padded.
int64_t LinesIn(const Matrix& matrix, int64_t lines, const WeightSlice& slice) {
  const int64_t in_row = matrix.encoding->lines_in_row;
  return std::min(slice.rows * in_row, lines - slice.first_row * in_row);
}

}  // namespace

std::optional<uint8_t> KernelFormatOf(const Encoding& encoding) {
  if (const DType* dtype = encoding.plain()) return gpu::FormatNumber(*dtype);
  if (const Quantization* tiles = encoding.tiles()) return gpu::FormatNumber(*tiles);
  if (const BlockType* type = encoding.blocks()) return gpu::FormatNumber(*type);
  return std::nullopt;
}

bool HasProductKernel(const GpuStep& step, const WeightStore& weights, const LinearSpec& linear) {
  const std::optional<uint8_t> format = KernelFormatOf(*weights.MatrixOf(linear.weight).encoding);
  return format && !weights.InputMajor(linear) && step.trusted().Has(gpu::KernelKind::kProduct, *format);
}

ProductLaunches::ProductLaunches(GpuStep& step, ProductInput input, const Terms& terms)
    : step_(step), input_(std::move(input)), terms_(terms) {}

void ProductLaunches::Add(const Matrix& matrix, const WeightSlice& slice, const Target& target) {
  if (matrix_ != nullptr && matrix_->encoding != matrix.encoding) Launch();
  const Reordering order = matrix.line_order.empty() ? Reordering() : matrix.line_order.Inverse();
  for (int64_t done = 0; done < target.rows; done += gpu::kMostProductTokens) {
    if (pieces_.size() == kMostPieces) Launch();
    matrix_ = &matrix;
    gpu::Values y = target.y;
    y.data += done * y.stride * SizeOf(y.type);
    pieces_.push_back({.weights = slice.data,
                       .x = ValuesOf(input_.x, target.first_row + done),
                       .y = y,
                       .bias = target.bias,
                       .first_line = Count(slice.first_row * matrix.encoding->lines_in_row),
                       .lines = Count(LinesIn(matrix, target.outputs, slice)),
                       .tokens = Count(std::min<int64_t>(gpu::kMostProductTokens, target.rows - done)),
                       .order_first = Count(order.first),
                       .order_end = Count(order.end()),
                       .order_major = Count(order.major),
                       .order_minor = Count(order.minor),
                       .order_run = Count(order.run)});
  }
}

void ProductLaunches::Launch() {
  if (pieces_.empty()) return;
  gpu::ProductArguments arguments{.norm_weight = ValuesOf(input_.norm_weight),
                                  .row_bytes = matrix_->row_bytes(),
                                  .width = Count(matrix_->width),
                                  .epsilon = input_.epsilon.value_or(0),
                                  .scale = terms_.scale,
                                  .normalizes = input_.epsilon.has_value(),
                                  .outcome = terms_.outcome,
                                  .function = terms_.function};
  at::Tensor table;
  if (pieces_.size() <= arguments.pieces.size()) {
    std::ranges::copy(pieces_, arguments.pieces.begin());
  } else {
    table = step_.Upload(pieces_);
    arguments.table = ElementsOf<gpu::ProductPiece>(table);
  }
  const int32_t tokens = std::ranges::max(pieces_, {}, &gpu::ProductPiece::tokens).tokens;
  const int32_t lines = std::ranges::max(pieces_, {}, &gpu::ProductPiece::lines).lines;
  const uint8_t kernel_tokens = tokens == 1 ? 1 : (tokens <= 4 ? 4 : gpu::kMostProductTokens);
  step_.Launch({gpu::KernelKind::kProduct, KernelFormatOf(*matrix_->encoding).value(), kernel_tokens},
               {CeilDiv(lines, gpu::kProductLines), std::ssize(pieces_), 1}, arguments);
  pieces_.clear();
}

void ExpandPieces(GpuStep& step, const Matrix& matrix, int64_t lines, const WeightSlice& slice,
                  at::ScalarType type, const PieceVisitor& visit) {
  const Encoding& encoding = *matrix.encoding;
  // The room is that of ATen's temporaries, which it does not need.
  const int64_t values = 8 * kExpandedWeights / static_cast<int64_t>(at::elementSize(type));
  const int64_t at_once = std::max<int64_t>(values / (matrix.width * encoding.lines_in_row), 1);
  for (int64_t row = 0; row < slice.rows; row += at_once) {
    const WeightSlice rows = slice.Narrow(row, std::min(at_once, slice.rows - row), matrix.row_bytes());
    const int64_t count = LinesIn(matrix, lines, rows);
    const at::Tensor expanded = step.New({count, matrix.width}, type);
    step.Launch({gpu::KernelKind::kExpansion, KernelFormatOf(encoding).value()},
                {CeilDiv(count, gpu::kProductLines), CeilDiv(matrix.width, gpu::kExpansionColumns), 1},
                gpu::ExpansionArguments{rows.data, ValuesOf(expanded), matrix.row_bytes(), Count(count),
                                        Count(matrix.width)});
    step.Flush();
    visit(rows.first_row * encoding.lines_in_row, expanded);
  }
}

}  // namespace ballast
