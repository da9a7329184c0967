#include "core/formats/tensor_data.h"

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"
#include "core/base/error.h"

namespace ballast {

std::string FormatShape(std::span<const int64_t> shape) {
  constexpr size_t kMostShown = 8;
  std::string text = "[";
  for (size_t i = 0; i < shape.size() && i < kMostShown; ++i)
    text += Format("{}{}", i > 0 ? ", " : "", shape[i]);
  return text + (shape.size() > kMostShown ? ", ...]" : "]");
}

int64_t ElementCount(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count = SaturatingMul(count, size);
  return count;
}

std::span<const ElementTraits> ElementTypes() {
  using enum ElementType;
  static constexpr auto kTypes = std::to_array<ElementTraits>({
      {kF32, 4, "f32", "FP32", "f4"},
      {kInt64, 8, "int64", "INT64", "i8"},
      {kF16, 2, "f16", "FP16", "f2"},
      {kBF16, 2, "bf16", "BF16", ""},
      {kF64, 8, "f64", "FP64", "f8"},
      {kBool, 1, "bool", "BOOL", "b1"},
      {kUint8, 1, "uint8", "UINT8", "u1"},
      {kInt8, 1, "int8", "INT8", "i1"},
      {kInt16, 2, "int16", "INT16", "i2"},
      {kUint16, 2, "uint16", "UINT16", "u2"},
      {kInt32, 4, "int32", "INT32", "i4"},
      {kComplex64, 8, "complex64", "", ""},
      {kComplex128, 16, "complex128", "", ""},
      {kF8E4M3, 1, "f8e4m3", "", ""},
      {kF8E5M2, 1, "f8e5m2", "", ""},
  });
  return kTypes;
}

const ElementTraits& TraitsOf(ElementType type) {
  static constexpr ElementTraits kNone{};
  const auto found = std::ranges::find(ElementTypes(), type, &ElementTraits::type);
  return found == ElementTypes().end() ? kNone : *found;
}

std::optional<ElementType> ParseDatatype(std::string_view datatype) {
  const auto found = std::ranges::find(ElementTypes(), datatype, &ElementTraits::datatype);
  return datatype.empty() || found == ElementTypes().end() ? std::nullopt : std::optional(found->type);
}

ElementType ReadDatatype(std::string_view datatype, std::string_view tensor) {
  const std::optional<ElementType> type = ParseDatatype(datatype);
  if (!type)
    FailArgument("tensor {} is {}, which a program does not take; give a type such as FP32 or INT64",
                 Quoted(tensor), Quoted(datatype));
  return *type;
}

void TensorData::Check() const {
  constexpr size_t kMostDimensions = 64;
  // An empty tensor's other sizes are bounded too, since its strides are their products.
  int64_t product = 1;
  for (const int64_t size : shape)
    product = size < 0 ? kSaturated : SaturatingMul(product, std::max<int64_t>(size, 1));
  if (shape.size() > kMostDimensions || product == kSaturated)
    FailArgument("input {} has shape {}, which no tensor can have", Quoted(name), FormatShape(shape));
  if (const int64_t needed = ElementCount(shape) * SizeOf(type); needed != std::ssize(bytes)) {
    FailArgument("input {} has {} bytes, but {} of shape {} needs {}", Quoted(name), bytes.size(),
                 TraitsOf(type).datatype, FormatShape(shape), needed);
  }
  if (type == ElementType::kBool && std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; }))
    FailArgument("input {} is BOOL, but has a byte that is not 0 or 1", Quoted(name));
}

size_t FindForm(std::span<const TensorForm> forms, std::string_view name, std::string_view kind) {
  std::vector<std::string_view> names;
  for (const TensorForm& form : forms) {
    if (form.name == name) return names.size();
    names.push_back(form.name);
  }
  FailArgument("the model has no {} {}; {}", kind, Quoted(name), Suggestion(name, names));
}

}  // namespace ballast
