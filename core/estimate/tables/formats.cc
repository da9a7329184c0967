#include "core/estimate/tables/formats.h"

#include <algorithm>
#include <array>
#include <functional>

#include "core/base/arithmetic.h"
#include "core/kernels/quantized_tiles.h"

namespace ballast {
namespace {

struct WeightFormat {
  const char* name;
  int64_t element_bytes;  // Of what is not quantized.
  int64_t (*matrix_bytes)(int64_t inputs, int64_t outputs) = nullptr;
  bool adapter = false;
};

int64_t Nibbles(int64_t count) { return CeilDiv(count, 2); }

// An f16 scale and a 4-bit zero point for each 128 inputs.
int64_t AwqBytes(int64_t inputs, int64_t outputs) {
  const int64_t groups = CeilDiv(inputs, 128) * outputs;
  return Nibbles(inputs * outputs) + 2 * groups + Nibbles(groups);
}

// A byte for each 64 weights, and an f32 for each 256 of those.
int64_t Nf4Bytes(int64_t inputs, int64_t outputs) {
  const int64_t blocks = CeilDiv(inputs * outputs, 64);
  return Nibbles(inputs * outputs) + blocks + 4 * CeilDiv(blocks, 256);
}

constexpr auto kFormats = std::to_array<WeightFormat>({
    {"f32", 4},
    {"bf16", 2},
    {"int8", 2,
     [](int64_t inputs, int64_t outputs) { return QuantizedBytes(Quantization::kInt8, inputs, outputs); }},
    {"int4", 2,
     [](int64_t inputs, int64_t outputs) { return QuantizedBytes(Quantization::kInt4, inputs, outputs); }},
    {"lora", 2, nullptr, true},
    {"qlora", 2, Nf4Bytes, true},
    {"gptq", 2, [](int64_t inputs, int64_t outputs) { return AwqBytes(inputs, outputs) + 4 * inputs; }},
    {"awq", 2, AwqBytes},
});

int64_t BytesIn(const WeightFormat& format, const InventoryItem& item) {
  if (item.int8_head_bytes > 0 && std::string_view(format.name).starts_with("int"))
    return item.int8_head_bytes;
  const bool quantized = item.packed || item.inputs > 0 || item.int8_head_bytes > 0;
  if (!quantized && item.dtype.find('f') == std::string_view::npos)
    return item.bytes;  // Indexes and counters.
  if (format.matrix_bytes != nullptr && item.inputs > 0 && item.quantized)
    return item.matrices * format.matrix_bytes(item.inputs, item.outputs);
  return item.elements * format.element_bytes;
}

void AddFormatRow(std::string_view name, int64_t bytes, v1::EstimateResponse& out) {
  v1::FormatEstimate& row = *out.add_formats();
  row.set_format(name);
  row.set_weight_bytes(bytes);
  if (const int64_t f32 = out.formats(0).weight_bytes(); f32 > 0)
    row.set_saving(1 - static_cast<double>(bytes) / static_cast<double>(f32));
}

}  // namespace

void AddFormats(const std::vector<InventoryItem>& items, int64_t lora_rank, v1::EstimateResponse& out) {
  for (const WeightFormat& format : kFormats) {
    int64_t bytes = format.adapter ? 4 * AdapterParameters(items, lora_rank) : 0;
    for (const InventoryItem& item : items) bytes += BytesIn(format, item);
    AddFormatRow(format.name, bytes, out);
  }
  if (std::ranges::any_of(items, &InventoryItem::packed)) AddFormatRow("stored", out.weight_bytes(), out);
}

}  // namespace ballast
