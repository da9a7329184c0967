#include "core/base/dtype.h"

#include <hwy/base.h>

#include <cstring>

#include "core/base/format.h"

namespace ballast {
namespace {

template <typename From, typename To>
void Convert(const void* from, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(static_cast<void*>(&value), static_cast<const char*>(from) + i * sizeof(From), sizeof(From));
    const To converted = hwy::ConvertScalarTo<To>(value);
    std::memcpy(static_cast<char*>(to) + i * sizeof(To), &converted, sizeof(To));
  }
}

}  // namespace

std::string_view NameOf(DType dtype) {
  if (dtype == DType::kF32) return "f32";
  return dtype == DType::kF16 ? "f16" : "bf16";
}

std::optional<DType> ParseDType(std::string_view name) {
  const std::string lower = Lowercase(name);
  if (lower == "f32" || lower == "fp32" || lower == "float32") return DType::kF32;
  if (lower == "f16" || lower == "fp16" || lower == "float16") return DType::kF16;
  if (lower == "bf16" || lower == "bfloat16") return DType::kBF16;
  return std::nullopt;
}

void Widen(const void* from, DType dtype, int64_t count, float* to) {
  if (dtype == DType::kF32) Convert<float, float>(from, count, to);
  if (dtype == DType::kF16) Convert<hwy::float16_t, float>(from, count, to);
  if (dtype == DType::kBF16) Convert<hwy::bfloat16_t, float>(from, count, to);
}

void Narrow(const float* from, int64_t count, DType dtype, void* to) {
  if (dtype == DType::kF32) Convert<float, float>(from, count, to);
  if (dtype == DType::kF16) Convert<float, hwy::float16_t>(from, count, to);
  if (dtype == DType::kBF16) Convert<float, hwy::bfloat16_t>(from, count, to);
}

}  // namespace ballast
