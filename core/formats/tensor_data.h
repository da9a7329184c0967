#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ballast {

using Shape = std::vector<int64_t>;

std::string FormatShape(std::span<const int64_t> shape);
int64_t ElementCount(std::span<const int64_t> shape);

// What a tensor of a program is made of. The numbers are those of an exported program's schema.
enum class ElementType : uint8_t {
  kUnknown = 0,
  kUint8 = 1,
  kInt8 = 2,
  kInt16 = 3,
  kInt32 = 4,
  kInt64 = 5,
  kF16 = 6,
  kF32 = 7,
  kF64 = 8,
  kComplex64 = 10,
  kComplex128 = 11,
  kBool = 12,
  kBF16 = 13,
  kUint16 = 28,
  kF8E4M3 = 29,
  kF8E5M2 = 30,
};

struct ElementTraits {
  ElementType type;
  int64_t size;
  std::string_view name;      // As in messages about weights: f32.
  std::string_view datatype;  // As in the Open Inference Protocol, if it can cross the wire: FP32.
  std::string_view npy;       // NumPy's code, if it has one: f4.
};

// All but kUnknown, whose traits are empty.
std::span<const ElementTraits> ElementTypes();
const ElementTraits& TraitsOf(ElementType type);
inline int64_t SizeOf(ElementType type) { return TraitsOf(type).size; }
std::optional<ElementType> ParseDatatype(std::string_view datatype);
// The same, but it throws kInvalidArgument, naming the tensor.
ElementType ReadDatatype(std::string_view datatype, std::string_view tensor);

// An input or an output of a program, in row-major order.
struct TensorData {
  // Throws kInvalidArgument, naming it as an input, unless its bytes are what its type and shape say.
  void Check() const;

  std::string name;
  ElementType type = ElementType::kUnknown;
  Shape shape;
  std::string bytes;
};

// What a program takes or gives.
struct TensorForm {
  std::string name;
  ElementType type = ElementType::kUnknown;  // If it is unknown, so is the shape.
  Shape shape;                               // -1 where the size varies.
  std::vector<std::string> sizes;            // The same for people, with the ranges: "1..64".
  bool optional = false;
};

// The one of that name. Throws kInvalidArgument, with the nearest; `kind` is "input" or "output".
size_t FindForm(std::span<const TensorForm> forms, std::string_view name, std::string_view kind);

}  // namespace ballast
