#pragma once

#include <cstddef>
#include <utility>

#include "core/torch/kernels/attention.h"
#include "core/torch/kernels/block_formats.h"
#include "core/torch/kernels/heads.h"
#include "core/torch/kernels/products.h"
#include "core/torch/kernels/recurrence.h"
#include "core/torch/kernels/rows.h"
#include "core/torch/kernels/shortlist.h"

namespace ballast::gpu {

template <typename Format, typename Table>
void AddProducts(Table& table) {
  table.template Add<Product<Format, 1>, Product<Format, 4>, Product<Format, kMostProductTokens>>();
}

template <typename... Formats, typename Table>
void AddQuantizedFormats(Table& table) {
  (AddProducts<Formats>(table), ...);
  table.template Add<Expansion<Formats>...>();
}

template <typename Table, size_t... kTypes>
void AddBlockFormats(Table& table, std::index_sequence<kTypes...> /*types*/) {
  AddQuantizedFormats<BlockFormat<static_cast<BlockType>(kTypes)>...>(table);
}

// Calls table.Add<Kernels...>() with every kernel.
template <typename Table>
void AddAllKernels(Table& table) {
  AddProducts<PlainFormat<DType::kF32>>(table);
  AddProducts<PlainFormat<DType::kF16>>(table);
  AddProducts<PlainFormat<DType::kBF16>>(table);
  AddQuantizedFormats<TileFormat<Quantization::kInt8>, TileFormat<Quantization::kInt4>>(table);
  AddBlockFormats(table, std::make_index_sequence<kBlockShapes.size()>());
  table.template Add<Heads, Attention<KvType::kF32>, Attention<KvType::kF16>, Attention<KvType::kBF16>,
                     Attention<KvType::kInt8>>();
  table.template Add<Norm, Elementwise, Selection, ExpertGate, ExpertSum, ShortlistKernel>();
  table.template Add<Convolution, Scan, DeltaRule>();
}

}  // namespace ballast::gpu
