#include "core/weights/conversion.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/formats/quantized.h"

namespace ballast {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kValuesAtOnce = 256 * kKiB;

using Sink = std::function<void(std::string_view)>;

// One of the tensors that is converted, or for a stack one expert of it.
struct Source {
  void Read(int64_t first, std::span<float> out) const;
  [[noreturn]] void FailValue(std::string_view type) const;

  const WeightSpec& spec;
  const StoredTensor& tensor;
  std::optional<int64_t> expert;
  std::span<const int64_t> shape = std::span(tensor.shape).subspan(expert ? 1 : 0);
};

void Source::Read(int64_t first, std::span<float> out) const {
  const DType dtype = tensor.dtype.value_or(DType::kF32);
  first += expert.value_or(0) * ElementCount(shape);
  if (tensor.pieces.empty()) {
    ReadWidened(*tensor.file, tensor.offset + first * SizeOf(dtype), dtype, std::ssize(out), out.data());
    return;
  }
  const int64_t in_piece = tensor.pieces[0].rows * shape.back();
  while (!out.empty()) {
    const Matrix::Range& piece = tensor.pieces[first / in_piece];
    const int64_t count = std::min(std::ssize(out), in_piece - first % in_piece);
    ReadWidened(*piece.file, piece.offset + first % in_piece * SizeOf(dtype), dtype, count, out.data());
    first += count;
    out = out.subspan(count);
  }
}

void Source::FailValue(std::string_view type) const {
  const File& file =
      tensor.pieces.empty() ? *tensor.file : *tensor.pieces[expert.value_or(0) * spec.parts.size()].file;
  FailFile("{}: {}tensor '{}' has a value that {} cannot hold", file.path().native(),
           expert ? Format("expert {} of ", *expert) : "", spec.name, type);
}

void WriteNarrowed(const Source& source, DType dtype, const Sink& sink) {
  constexpr float kPastF16 = 65520;
  const int64_t count = ElementCount(source.shape);
  std::vector<float> values;
  std::string bytes;
  for (int64_t first = 0; first < count; first += kValuesAtOnce) {
    values.resize(std::min(kValuesAtOnce, count - first));
    source.Read(first, values);
    if (dtype == DType::kF16 &&
        std::ranges::any_of(values, [](float value) { return std::abs(value) >= kPastF16; }))
      source.FailValue("f16");
    bytes.resize(values.size() * SizeOf(dtype));
    Narrow(values.data(), std::ssize(values), dtype, bytes.data());
    sink(bytes);
  }
}

void WriteQuantized(const Source& source, bool input_major, Quantization quantization, const Sink& sink) {
  const int64_t outputs = source.shape[input_major ? 1 : 0];
  const int64_t inputs = source.shape[input_major ? 0 : 1];
  const int64_t tile_values = RoundUp(inputs, kInputsInBlock) * kOutputsInTile;
  const int64_t tile_bytes = TileBytes(quantization, inputs);
  const int64_t at_once = std::max<int64_t>(kValuesAtOnce / tile_values, 1) * kOutputsInTile;
  std::vector<float> read;
  std::vector<float> tile(tile_values);
  std::string bytes;
  for (int64_t first = 0; first < outputs; first += at_once) {
    const int64_t count = std::min(at_once, outputs - first);
    read.resize(count * inputs);
    for (int64_t k = 0; input_major && k < inputs; ++k)
      source.Read(k * outputs + first, std::span(read).subspan(k * count, count));
    if (!input_major) source.Read(first * inputs, read);
    const auto [input_step, output_step] =
        input_major ? std::pair(count, int64_t{1}) : std::pair(int64_t{1}, inputs);
    bytes.resize(CeilDiv(count, kOutputsInTile) * tile_bytes);
    for (int64_t at = 0; at < count; at += kOutputsInTile) {
      for (int64_t k = 0; k < inputs; ++k) {
        for (int64_t n = 0; n < kOutputsInTile; ++n)
          tile[k * kOutputsInTile + n] = at + n < count ? read[k * input_step + (at + n) * output_step] : 0;
      }
      auto* to = reinterpret_cast<std::byte*>(&bytes[at / kOutputsInTile * tile_bytes]);
      if (!QuantizeTile(quantization, tile.data(), inputs, to))
        source.FailValue(Encoding::Of(quantization).name);
    }
    sink(bytes);
  }
}

// Rounding twice would lose more than either rounding saves, and widening only makes a larger file.
void RefuseIfQuantized(std::span<const WeightSpec> weights, std::span<const StoredTensor* const> stored,
                       std::string_view option) {
  for (size_t i = 0; i < stored.size(); ++i) {
    if (stored[i]->encoding->plain() != nullptr) continue;
    FailArgument(
        "option '{}': tensor '{}' is already quantized, as {}, and is served as it is; leave the option out, "
        "or "
        "start from the model's 16-bit weights",
        option, weights[i].name, stored[i]->encoding->name);
  }
}

}  // namespace

Conversion::Conversion(std::span<const WeightSpec> weights, const Request& request,
                       std::vector<const StoredTensor*>& served) {
  const bool quantizes = request.quantize != Quantization::kNone;
  if (quantizes || request.dtype) RefuseIfQuantized(weights, served, quantizes ? "quantize" : "dtype");
  std::map<WeightId, LinearSpec> quantized;
  if (quantizes) {
    for (const LinearSpec& linear : request.linears) {
      if (weights[linear.weight].quantizable) quantized[linear.weight] = linear;
    }
    if (request.quantize_head != Quantization::kNone) quantized[request.head.weight] = request.head;
  }

  std::map<const StoredTensor*, const StoredTensor*> narrowed;
  for (WeightId id = 0; id < std::ssize(served); ++id) {
    const StoredTensor* source = served[id];
    const bool is_head = id == request.head.weight;
    Item item{.spec = &weights[id],
              .source = source,
              .input_major = false,
              .target = {.shape = source->shape, .dtype = request.dtype ? request.dtype : source->dtype}};
    StoredTensor& target = item.target;
    target.line_order = source->line_order;
    target.column_order = source->column_order;
    target.prepared = source->prepared;
    if (const auto found = quantized.find(id); found != quantized.end()) {
      const LinearSpec& linear = found->second;
      target.encoding = &Encoding::Of(is_head ? request.quantize_head : request.quantize);
      target.shape = {linear.outputs, linear.inputs};
      // Each expert starts a tile.
      if (weights[id].use == WeightUse::kExperts)
        target.shape = {source->shape[0], RoundUp(linear.outputs, kOutputsInTile), linear.inputs};
      item.input_major = linear.input_major;
      if (linear.input_major) std::swap(target.line_order, target.column_order);
      most_inputs_ = std::max(most_inputs_, linear.inputs);
      served[id] = Add(std::move(item));
    } else if (quantizes && is_head && target.dtype == DType::kF32) {
      target.dtype = DType::kF16;
      target.encoding = &Encoding::Of(DType::kF16);
      served[id] = Add(std::move(item));
    } else if (request.dtype && request.dtype != source->dtype) {
      target.encoding = &Encoding::Of(*request.dtype);
      if (!narrowed.contains(source)) narrowed[source] = Add(std::move(item));
      served[id] = narrowed[source];
    }
  }
}

const StoredTensor* Conversion::Add(Item item) {
  item.target.offset = file_bytes_;
  const bool stacked = item.spec->use == WeightUse::kExperts;
  item.target.bytes = (stacked ? item.target.AsStack() : item.target.AsMatrix()).bytes();
  file_bytes_ += RoundUp(item.target.bytes, kAlignment);
  return &items_.emplace_back(std::move(item)).target;
}

int64_t Conversion::working_bytes() const {
  const int64_t tile_values = RoundUp(most_inputs_, kInputsInBlock) * kOutputsInTile;
  return 8 * std::max(kValuesAtOnce, tile_values) + 4 * tile_values + kMiB;
}

Digest Conversion::layout() const {
  Digest digest;
  for (const Item& item : items_) {
    const StoredTensor& target = item.target;
    const Quantization* tiles = target.encoding->tiles();
    digest = digest.With(item.spec->name)
                 .WithNumbers(item.source->offset, target.bytes, target.dtype.value_or(DType::kF32),
                              tiles == nullptr ? Quantization::kNone : *tiles);
  }
  return digest;
}

void Conversion::Write(const Sink& sink) const {
  for (const Item& item : items_) {
    const StoredTensor& target = item.target;
    const auto write = [&](std::optional<int64_t> expert) {
      const Source source{*item.spec, *item.source, expert};
      if (const Quantization* tiles = target.encoding->tiles()) {
        WriteQuantized(source, item.input_major, *tiles, sink);
      } else {
        WriteNarrowed(source, *target.encoding->plain(), sink);
      }
    };
    if (item.spec->use == WeightUse::kExperts) {
      for (int64_t expert = 0; expert < target.shape[0]; ++expert) write(expert);
    } else {
      write(std::nullopt);
    }
    sink(std::string(RoundUp(target.bytes, kAlignment) - target.bytes, '\0'));
  }
}

void Conversion::Attach(const std::shared_ptr<const File>& file) {
  for (Item& item : items_) item.target.file = file;
}

}  // namespace ballast
