#include "core/catalog/model_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace ballast {
namespace {

constexpr int64_t kCopyAlignment = 64;

// Reads [channels][width] as [width][channels], a few channels at a time.
void ReadByChannel(const WeightSpec& spec, const StoredTensor& tensor, float* out) {
  constexpr int64_t kChannelsAtOnce = 64;
  const int64_t channels = spec.shape[0];
  const int64_t width = ElementCount(spec.shape) / channels;
  std::vector<float> run(kChannelsAtOnce * width);
  for (int64_t first = 0; first < channels; first += kChannelsAtOnce) {
    const int64_t count = std::min(kChannelsAtOnce, channels - first) * width;
    ReadWidened(*tensor.file, tensor.offset + first * width * SizeOf(*tensor.dtype), *tensor.dtype, count,
                run.data());
    for (int64_t i = 0; i < count; ++i)
      out[i % width * channels + first + i / width] =
          spec.use == WeightUse::kDecay ? -std::exp(run[i]) : run[i];
  }
}

}  // namespace

ModelWeights::ModelWeights(const std::string& model, const ModelDescription& description,
                           MemoryManager& memory, Pager& pager, std::shared_ptr<Gpu> gpu)
    : PlacedWeights(description.files, std::move(gpu)), description_(description) {
  const Network& network = description.network;
  const std::vector<const StoredTensor*>& stored = description.served;
  std::vector<std::string_view> names;
  names.reserve(network.weights.size());
  for (const WeightSpec& spec : network.weights) names.push_back(spec.name);
  const std::vector<bool> stays = FindStaying(names, description.options, names[network.typical_matrix()]);
  std::vector<Extent> extents;
  for (size_t i = 0; i < stored.size(); ++i) {
    const WeightSpec& spec = network.weights[i];
    const StoredTensor& tensor = *stored[i];
    Weight& weight = weights_.emplace_back(Weight{.file = tensor.file.get(),
                                                  .offset = tensor.offset,
                                                  .rows = tensor.shape[0],
                                                  .row_bytes = tensor.bytes / tensor.shape[0],
                                                  .dtype = tensor.dtype.value_or(DType::kF32),
                                                  .quantization = tensor.quantization});
    if (gpu_ && spec.use == WeightUse::kMatrix) {
      weight.gpu_place = std::ssize(gpu_matrices_);
      gpu_matrices_.push_back({weight.file, weight.offset, weight.rows, weight.row_bytes, stays[i],
                               std::cmp_equal(i, network.head.weight)});
    } else if (!gpu_ && CopiedBytes(spec, tensor) == 0 && (spec.use == WeightUse::kMatrix || stays[i])) {
      weight.extent = extents.size();
      extents.push_back({tensor.file, tensor.offset, tensor.bytes, stays[i]});
    }
  }
  CopySmall(memory);
  paged_ = std::make_unique<PagedWeights>(pager, model, extents, description.options.offload, copied_bytes());
}

void ModelWeights::CopySmall(MemoryManager& memory) {
  const Network& network = description_.network;
  const std::vector<const StoredTensor*>& stored = description_.served;
  const auto bytes_of = [&](size_t i) {
    return gpu_ && network.weights[i].use == WeightUse::kMatrix ? 0
                                                                : CopiedBytes(network.weights[i], *stored[i]);
  };
  int64_t total = 0;
  for (size_t i = 0; i < stored.size(); ++i) total += bytes_of(i);
  std::byte* next = AllocateCopies(total, memory);
  for (size_t i = 0; i < stored.size(); ++i) {
    const WeightSpec& spec = network.weights[i];
    const int64_t bytes = bytes_of(i);
    if (bytes == 0) continue;
    Weight& weight = weights_[i];
    const PassingRead passing(*weight.file, weight.offset, stored[i]->bytes);
    if (spec.use == WeightUse::kVector || spec.use == WeightUse::kAboveOne) {
      const std::span values(reinterpret_cast<float*>(next), spec.shape[0]);
      ReadWidened(*weight.file, weight.offset, weight.dtype, spec.shape[0], values.data());
      if (spec.use == WeightUse::kAboveOne) std::ranges::for_each(values, [](float& value) { value += 1; });
    } else if (spec.widened()) {
      ReadByChannel(spec, *stored[i], reinterpret_cast<float*>(next));
    } else {
      weight.file->Read(weight.offset, stored[i]->bytes, next);
    }
    weight.copy = next;
    next += bytes;
  }
}

void ModelWeights::Attach(const std::string& model, double offload) {
  const Network& network = description_.network;
  const auto bytes_of = [this](const WeightSpec& spec) {
    return spec.widened() ? ElementCount(spec.shape) * SizeOf(gpu_dtype()) : 0;
  };
  int64_t total = 0;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (network.weights[i].widened())
      weights_[i].gpu_place =
          std::exchange(total, total + RoundUp(bytes_of(network.weights[i]), kCopyAlignment));
  }
  const Reservation charge =
      gpu_->pager.memory().Reserve(Purpose::kStaging, Lifetime::kModel, AnonymousBuffer::Footprint(total));
  const AnonymousBuffer vectors(total);
  for (size_t i = 0; i < weights_.size(); ++i) {
    const WeightSpec& spec = network.weights[i];
    if (spec.widened())
      Narrow(Vector(static_cast<WeightId>(i)), ElementCount(spec.shape), gpu_dtype(),
             vectors.data() + weights_[i].gpu_place);
  }
  PlaceOnGpu(model, offload, {vectors.data(), static_cast<size_t>(total)});
}

const float* ModelWeights::Vector(WeightId id) const {
  return id == kNoWeight ? nullptr : reinterpret_cast<const float*>(weights_[id].copy);
}

void ModelWeights::ReadRow(WeightId table, int64_t row, float* out) {
  const Weight& weight = weights_[table];
  const int64_t count = weight.row_bytes / SizeOf(weight.dtype);
  if (weight.copy != nullptr || weight.extent) {
    Widen(PinRows(table, row, 1).data, weight.dtype, count, out);
  } else {
    ReadWidened(*weight.file, weight.offset + row * weight.row_bytes, weight.dtype, count, out);
  }
  const float scale = description_.network.embedding_scale;
  if (table == description_.network.token_table && scale != 1)
    std::for_each(out, out + count, [scale](float& value) { value *= scale; });
}

MatrixFormat ModelWeights::FormatOf(const LinearSpec& linear) const {
  const Weight& weight = weights_[linear.weight];
  return {weight.dtype, weight.quantization,
          linear.input_major && weight.quantization == Quantization::kNone};
}

PinnedRows ModelWeights::PinRows(WeightId matrix, int64_t first, int64_t count, bool read_ahead) {
  const Weight& weight = weights_[matrix];
  if (!weight.extent) return {.data = weight.copy + first * weight.row_bytes};
  PinnedRows rows{.pin = paged_->PinSlice(*weight.extent, first * weight.row_bytes, count * weight.row_bytes,
                                          read_ahead)};
  rows.data = rows.pin->data();
  return rows;
}

std::vector<LayerResidency> ModelWeights::LocateLayers() const {
  const Network& network = description_.network;
  std::vector<LayerResidency> layers;
  const auto add = [&](std::span<const LinearSpec> linears) {
    LayerResidency& layer = layers.emplace_back();
    for (const LinearSpec& linear : linears) {
      const Weight& weight = weights_[linear.weight];
      const int64_t rows = weight.rows;
      if (weight.copy == nullptr) {
        Locate(weight.extent.value_or(weight.gpu_place), rows, weight.row_bytes, layer);
      } else {
        layer.bytes += rows * weight.row_bytes;
        layer.in_ram += rows * weight.row_bytes;
      }
    }
  };
  for (const BlockSpec& block : network.blocks) add(block.Linears());
  if (network.generates()) add({&network.head, 1});
  return layers;
}

}  // namespace ballast
