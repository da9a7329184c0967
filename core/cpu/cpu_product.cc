#include "core/cpu/cpu_product.h"

#include <algorithm>

#include "core/kernels/elementwise.h"
#include "core/kernels/instruction_sets.h"

namespace ballast {
namespace {

void MultiplyBySlices(WeightStore& weights, const LinearSpec& linear, const Rows& x, const Rows& y,
                      const LinearOptions& options, Bf16Products bf16) {
  CpuProduct product(
      x, y, *weights.MatrixOf(linear.weight).encoding,
      {.input_major = weights.InputMajor(linear), .overwrite = options.overwrite, .bf16 = bf16});
  const auto add = [&](const WeightSlice& slice) {
    product.AddSlice(slice.first_row, slice.rows, slice.data);
  };
  weights.ForEachSlice(linear.weight, add, options.abandoned);
}

}  // namespace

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

void CpuProduct::AddSlice(int64_t first, int64_t count, const std::byte* weights) {
  if (const Quantization* tiles = encoding_.tiles()) {
    AddTiles(*tiles, first, count, weights);
  } else {
    AddPlain(std::get<DType>(encoding_.kernel), first, count, weights);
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

void CpuProduct::AddPlain(DType dtype, int64_t first, int64_t count, const std::byte* weights) {
  const bool input_major = options_.input_major;
  const Product product{.x = input_major ? x_.Columns(first, count) : x_,
                        .y = input_major ? y_ : y_.Columns(first, count),
                        .weights = weights,
                        .dtype = dtype,
                        .input_major = input_major,
                        .overwrite = options_.overwrite && (!input_major || first == 0)};
  if (options_.streams || x_.count < kLeastTokensToPack) {
    MultiplyStreaming(product);
    return;
  }
  if (!packed_) {
    const bool for_amx = dtype == DType::kBF16 && !input_major && options_.bf16 == Bf16Products::kNative &&
                         UsesAmx() && x_.width % 2 == 0;
    packed_.emplace(x_, Scratch(PackedInput::Floats(x_)), for_amx);
  }
  MultiplyPacked(product, *packed_, input_major ? first : 0);
}

}  // namespace ballast
