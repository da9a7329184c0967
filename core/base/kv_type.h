#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/base/dtype.h"

namespace ballast {

// What a KV cache is kept in: any DType, or 8-bit integers with scales, as core/kernels/kv_layout.h
// describes.
enum class KvType : uint8_t { kF32, kF16, kBF16, kInt8 };

constexpr KvType KvTypeOf(DType dtype) {
  if (dtype == DType::kF32) return KvType::kF32;
  return dtype == DType::kF16 ? KvType::kF16 : KvType::kBF16;
}

// Nothing for kInt8.
constexpr std::optional<DType> FloatTypeOf(KvType type) {
  if (type == KvType::kInt8) return std::nullopt;
  if (type == KvType::kF32) return DType::kF32;
  return type == KvType::kF16 ? DType::kF16 : DType::kBF16;
}

// Of one element, without its scale.
constexpr int64_t SizeOf(KvType type) {
  const std::optional<DType> dtype = FloatTypeOf(type);
  return dtype ? SizeOf(*dtype) : 1;
}

inline std::string_view NameOf(KvType type) {
  const std::optional<DType> dtype = FloatTypeOf(type);
  return dtype ? NameOf(*dtype) : "int8";
}

}  // namespace ballast
