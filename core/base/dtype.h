#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ballast {

// How weights and attention state are stored. Arithmetic is always in f32.
enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr int64_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

std::string_view NameOf(DType dtype);

// Takes "bf16", "bfloat16", "BF16" and their like.
std::optional<DType> ParseDType(std::string_view name);

// Converts `count` elements at any alignment to f32, or from it with rounding to nearest even.
void Widen(const void* from, DType dtype, int64_t count, float* to);
void Narrow(const float* from, int64_t count, DType dtype, void* to);

}  // namespace ballast
