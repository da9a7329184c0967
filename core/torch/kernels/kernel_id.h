#pragma once

#include <compare>
#include <cstdint>

#include "core/base/kv_type.h"
#include "core/kernels/block_types.h"
#include "core/kernels/quantized_tiles.h"

namespace ballast::gpu {

enum class KernelKind : uint8_t {
  kProduct,    // For each format of weights, and up to 1, 4 or 8 tokens.
  kExpansion,  // For each quantized format.
  kNorm,
  kElementwise,
  kSelection,
  kHeads,
  kAttention,  // For each KvType.
  kExpertGate,
  kExpertSum,
  kConvolution,
  kScan,
  kDeltaRule,
  kShortlist,
};

// The formats of weights that have kernels are numbered: the plain ones, the tiles, and then GGUF's.
constexpr uint8_t FormatNumber(DType dtype) { return static_cast<uint8_t>(dtype); }
constexpr uint8_t FormatNumber(Quantization tiles) { return 2 + static_cast<uint8_t>(tiles); }
constexpr uint8_t FormatNumber(BlockType type) { return 5 + static_cast<uint8_t>(type); }

struct KernelId {
  auto operator<=>(const KernelId&) const = default;
  // As a KernelLaunch has it.
  constexpr uint32_t number() const { return static_cast<uint32_t>(kind) << 16 | form << 8 | tokens; }

  KernelKind kind;
  uint8_t form = 0;    // A format's number, or a KvType.
  uint8_t tokens = 0;  // A product's.
};

}  // namespace ballast::gpu
