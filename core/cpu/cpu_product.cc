#include "core/cpu/cpu_product.h"

#include <algorithm>

#include "core/formats/planar_decoding.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/matmul_decoded.h"
#include "core/kernels/parallel.h"

namespace ballast {
namespace {

void MultiplyBySlices(WeightStore& weights, const LinearSpec& linear, const Rows& x, const Rows& y,
                      const LinearOptions& options, Bf16Products bf16) {
  // Activations are far smaller than weights, so it is they that are moved, to the stored order and back.
  const ProductOrders orders = weights.OrdersOf(linear);
  RestoreRows(orders.inputs.Inverse(), x);
  if (!options.overwrite) RestoreRows(orders.outputs.Inverse(), y);
  CpuProduct product(
      x, y, *weights.MatrixOf(linear.weight).encoding,
      {.input_major = weights.InputMajor(linear), .overwrite = options.overwrite, .bf16 = bf16});
  const auto add = [&](const WeightSlice& slice) {
    product.AddSlice(slice.first_row, slice.rows, slice.data, slice.planes);
  };
  weights.ForEachSlice(linear.weight, add, options.abandoned);
  RestoreRows(orders.inputs, x);
  RestoreRows(orders.outputs, y);
}

}  // namespace

void RestoreRows(const Reordering& order, const Rows& rows) {
  constexpr int64_t kRowsInTask = 16;
  if (order.empty()) return;
  ParallelFor(CeilDiv(rows.count, kRowsInTask), [&](int64_t task) {
    const int64_t end = std::min((task + 1) * kRowsInTask, rows.count);
    for (int64_t row = task * kRowsInTask; row < end; ++row) order.Restore(rows[row]);
  });
}

void MultiplyOnCpu(WeightStore& weights, const LinearSpec& linear, const Rows& x, const Rows& y,
                   const LinearOptions& options, Bf16Products bf16) {
  MultiplyBySlices(weights, linear, x, y, options, bf16);
  const auto adapt = [&](int64_t row, int64_t count, WeightStore& adapter, const AdapterFactors& factors) {
    const Activation narrow(count, factors.rank());
    MultiplyBySlices(adapter, factors.down, x.Slice(row, count), narrow.rows(), {.overwrite = true},
                     Bf16Products::kWidened);
    for (float& value : std::span(narrow.rows().data, count * factors.rank())) value *= factors.scale;
    MultiplyBySlices(adapter, factors.up, narrow.rows(), y.Slice(row, count), {}, Bf16Products::kWidened);
  };
  ForEachAdapted(options.adapted, linear, adapt);
  if (const float* bias = weights.Vector(linear.bias))
    Add(y, {const_cast<float*>(bias), y.count, y.width, 0});
}

void CpuProduct::AddSlice(int64_t first, int64_t count, const std::byte* weights, const PlaneSlices& planes) {
  if (const DType* dtype = encoding_.plain()) {
    AddPlain(*dtype, first, count, weights);
  } else if (const Quantization* tiles = encoding_.tiles()) {
    AddTiles(*tiles, first, count, weights);
  } else if (const BlockType* type = encoding_.blocks(); type != nullptr && HasIntegerKernel(*type)) {
    AddBlocks(*type, first, count, weights);
  } else {
    AddDecoded(first, count, weights, planes);
  }
}

float* CpuProduct::Scratch(int64_t floats) {
  if (options_.scratch != nullptr) return options_.scratch;
  storage_ = Activation(1, floats);
  return storage_.rows().data;
}

void CpuProduct::AddTiles(Quantization quantization, int64_t first, int64_t count, const std::byte* tiles) {
  if (!quantized_)
    quantized_.emplace(x_, quantization,
                       reinterpret_cast<std::byte*>(Scratch(QuantizedInput::Bytes(x_) / 4)));
  const int64_t output = first * kOutputsInTile;
  MultiplyQuantized(*quantized_, tiles,
                    y_.Columns(output, std::min(count * kOutputsInTile, y_.width - output)),
                    options_.overwrite);
}

void CpuProduct::AddBlocks(BlockType type, int64_t first, int64_t count, const std::byte* blocks) {
  if (!for_blocks_)
    for_blocks_.emplace(x_, type, reinterpret_cast<std::byte*>(Scratch(BlockInput::Bytes(x_) / 4)));
  MultiplyBlocks(*for_blocks_, blocks, y_.Columns(first, count), options_.overwrite, streams());
}

Product CpuProduct::ProductOf(int64_t first, int64_t lines) const {
  if (!options_.input_major) return {.x = x_, .y = y_.Columns(first, lines), .overwrite = options_.overwrite};
  const int64_t width = y_.width / options_.parts;
  return {.x = x_.Columns(first % x_.width, lines),
          .y = y_.Columns(first / x_.width * width, width),
          .input_major = true,
          .overwrite = options_.overwrite && first % x_.width == 0};
}

void CpuProduct::AddDecoded(int64_t first, int64_t count, const std::byte* weights,
                            const PlaneSlices& planes) {
  const int64_t first_line = first * encoding_.lines_in_row;
  const Product product = ProductOf(first_line, count * encoding_.lines_in_row);
  if (!streams() && !packed_) packed_.emplace(x_, Scratch(PackedInput::Floats(x_)));
  const PackedInput* packed = packed_ ? &*packed_ : nullptr;
  if (encoding_.planar() != nullptr) {
    MultiplyPlanar(product, encoding_, weights, planes, packed,
                   product.input_major ? first_line % x_.width : 0);
    return;
  }
  const int64_t row_bytes = encoding_.RowBytes(x_.width);
  const auto decode = [&](const Panel& panel) {
    const std::byte* corner = weights + panel.first_line * row_bytes + encoding_.RowBytes(panel.first_column);
    for (int64_t line = 0; line < panel.lines; ++line)
      encoding_.decode(corner + line * row_bytes, panel.columns, panel.values + line * panel.columns);
  };
  MultiplyDecoded(product, std::cref(decode), packed, 0);  // A reference spares the function an allocation.
}

void CpuProduct::AddPlain(DType dtype, int64_t first, int64_t count, const std::byte* weights) {
  const bool input_major = options_.input_major;
  Product product = ProductOf(first, count);
  product.weights = weights;
  product.dtype = dtype;
  if (streams()) {
    MultiplyStreaming(product);
    return;
  }
  if (!packed_) {
    const bool for_amx = dtype == DType::kBF16 && !input_major && options_.bf16 == Bf16Products::kNative &&
                         UsesAmx() && x_.width % 2 == 0;
    packed_.emplace(x_, Scratch(PackedInput::Floats(x_)), for_amx);
  }
  MultiplyPacked(product, *packed_, input_major ? first % x_.width : 0);
}

}  // namespace ballast
