#include "core/cpu/cpu_product.h"

#include <algorithm>
#include <functional>

#include "core/formats/planar_decoding.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/matmul_decoded.h"
#include "core/kernels/parallel.h"

namespace ballast {
namespace {

bool Streams(const Rows& x, const CpuProduct::Options& options) {
  return options.streams || x.count < kLeastTokensToPack;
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

CpuProduct::InputForm CpuProduct::FormOf(const Rows& x, const Encoding& encoding, const Options& options) {
  if (const Quantization* tiles = encoding.tiles()) return *tiles;
  if (const BlockType* type = encoding.blocks(); type != nullptr && HasIntegerKernel(*type)) return *type;
  if (Streams(x, options)) return {};
  const bool for_amx = &encoding == &Encoding::Of(DType::kBF16) && !options.input_major &&
                       options.bf16 == Bf16Products::kNative && UsesAmx() && x.width % 2 == 0;
  return for_amx;
}

CpuProduct::CpuProduct(const Rows& x, const Rows& y, const Encoding& encoding, const Options& options,
                       std::span<const CpuProduct> earlier)
    : x_(x), y_(y), encoding_(encoding), options_(options), form_(FormOf(x, encoding, options)) {
  if (const auto alike = std::ranges::find(earlier, form_, &CpuProduct::form_); alike != earlier.end()) {
    input_ = alike->input_;
  } else if (const bool* split = std::get_if<bool>(&form_)) {
    input_ = PackedInput(x, Scratch(PackedInput::Floats(x)), *split);
  } else if (const Quantization* tiles = std::get_if<Quantization>(&form_)) {
    input_ = QuantizedInput(x, *tiles, ScratchBytes(QuantizedInput::Bytes(x)));
  } else if (const BlockType* type = std::get_if<BlockType>(&form_)) {
    input_ = BlockInput(x, *type, ScratchBytes(BlockInput::Bytes(x)));
  }
}

float* CpuProduct::Scratch(int64_t floats) {
  if (options_.scratch != nullptr) return options_.scratch;
  storage_ = Activation(1, floats);
  return storage_.rows().data;
}

void CpuProduct::AddSlice(int64_t first, int64_t count, const std::byte* weights,
                          const PlaneSlices& planes) const {
  if (options_.input_major && first > 0) AwaitEarlierTasks();  // It adds to the last slice's outputs.
  if (const DType* dtype = encoding_.plain()) {
    AddPlain(*dtype, first, count, weights);
  } else if (const auto* quantized = std::get_if<QuantizedInput>(&input_)) {
    const int64_t output = first * kOutputsInTile;
    MultiplyQuantized(*quantized, weights,
                      y_.Columns(output, std::min(count * kOutputsInTile, y_.width - output)),
                      options_.overwrite);
  } else if (const auto* rounded = std::get_if<BlockInput>(&input_)) {
    MultiplyBlocks(*rounded, weights, y_.Columns(first, count), options_.overwrite, Streams(x_, options_));
  } else {
    AddDecoded(first, count, weights, planes);
  }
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
                            const PlaneSlices& planes) const {
  const int64_t first_line = first * encoding_.lines_in_row;
  const Product product = ProductOf(first_line, count * encoding_.lines_in_row);
  const PackedInput* packed = std::get_if<PackedInput>(&input_);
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

void CpuProduct::AddPlain(DType dtype, int64_t first, int64_t count, const std::byte* weights) const {
  Product product = ProductOf(first, count);
  product.weights = weights;
  product.dtype = dtype;
  if (const auto* packed = std::get_if<PackedInput>(&input_)) {
    MultiplyPacked(product, *packed, options_.input_major ? first % x_.width : 0);
  } else {
    MultiplyStreaming(product);
  }
}

}  // namespace ballast
