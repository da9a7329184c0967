#include "client/cli/tensor_files.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/base/arithmetic.h"
#include "core/base/dtype.h"
#include "core/base/error.h"
#include "core/base/units.h"

namespace ballast {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kNpyMark = "\x93NUMPY";

// Calls visit(T()) with the type that holds an element; 16-bit floats pass through float.
template <typename Visit>
auto WithElement(ElementType type, const Visit& visit) {
  switch (type) {
    case ElementType::kBool:  // NOLINT(bugprone-branch-clone): the types differ.
      return visit(bool());
    case ElementType::kUint8:
      return visit(uint8_t());
    case ElementType::kUint16:
      return visit(uint16_t());
    case ElementType::kInt8:
      return visit(int8_t());
    case ElementType::kInt16:
      return visit(int16_t());
    case ElementType::kInt32:
      return visit(int32_t());
    case ElementType::kInt64:
      return visit(int64_t());
    case ElementType::kF64:
      return visit(double());
    default:
      return visit(float());
  }
}

std::optional<DType> NarrowFloat(ElementType type) {
  return type == ElementType::kF16 || type == ElementType::kBF16 ? ParseDType(TraitsOf(type).name)
                                                                 : std::nullopt;
}

TensorData Widened(TensorData tensor) {
  const std::optional<DType> narrow = NarrowFloat(tensor.type);
  if (!narrow) return tensor;
  std::vector<float> values(tensor.bytes.size() / 2);
  Widen(tensor.bytes.data(), *narrow, std::ssize(values), values.data());
  tensor.bytes.assign(reinterpret_cast<const char*>(values.data()), 4 * values.size());
  tensor.type = ElementType::kF32;
  return tensor;
}

// The text that follows 'key': in the header, which is a Python dictionary.
std::string_view FieldOf(std::string_view header, std::string_view key) {
  const size_t at = header.find(':', header.find(key));
  return at == std::string_view::npos ? "" : Trimmed(header.substr(at + 1));
}

void ToRowMajor(TensorData& tensor) {
  const int64_t size = SizeOf(tensor.type);
  const std::string columns = tensor.bytes;
  for (int64_t to = 0; to < ElementCount(tensor.shape); ++to) {
    int64_t from = 0;
    for (int64_t rest = to, i = std::ssize(tensor.shape) - 1; i >= 0; rest /= tensor.shape[i--])
      from = from * tensor.shape[i] + rest % tensor.shape[i];
    std::memcpy(&tensor.bytes[to * size], &columns[from * size], size);
  }
}

void GatherLeaves(const Json& value, std::span<const int64_t> shape, std::string_view source,
                  std::vector<const Json*>& leaves) {
  if (value.is_array() == shape.empty() || (value.is_array() && std::cmp_not_equal(value.size(), shape[0])))
    FailArgument("{}: its lists are not all of one length and depth", source);
  if (shape.empty()) leaves.push_back(&value);
  for (size_t i = 0; !shape.empty() && i < value.size(); ++i)
    GatherLeaves(value[i], shape.subspan(1), source, leaves);
}

template <typename T>
std::optional<T> ReadElement(const Json& value) {
  if constexpr (std::is_same_v<T, bool>) {
    if (value.is_boolean() || value == 0 || value == 1) return value == true || value == 1;
  } else if constexpr (std::is_integral_v<T>) {
    const bool fits = value.is_number_unsigned()
                          ? std::in_range<T>(value.get<uint64_t>())
                          : value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
    if (fits) return value.get<T>();
  } else {
    if (value.is_number()) return value.get<T>();
    if (value == "NaN") return std::numeric_limits<T>::quiet_NaN();
    if (value == "Infinity" || value == "-Infinity")
      return std::numeric_limits<T>::infinity() * (value == "Infinity" ? 1 : -1);
  }
  return std::nullopt;
}

Json Nest(const TensorData& tensor, size_t dimension, size_t& offset) {
  if (dimension < tensor.shape.size()) {
    Json list = Json::array();
    for (int64_t i = 0; i < tensor.shape[dimension]; ++i) list.push_back(Nest(tensor, dimension + 1, offset));
    return list;
  }
  return WithElement(tensor.type, [&]<typename T>(T element) -> Json {
    std::memcpy(&element, &tensor.bytes.at(std::exchange(offset, offset + sizeof(T))), sizeof(T));
    if constexpr (std::is_floating_point_v<T>) {
      if (!std::isfinite(element))
        return std::isnan(element) ? "NaN" : element > 0 ? "Infinity" : "-Infinity";
      return *ParseNumber(Format("{}", element));  // The fewest digits that give it back.
    }
    return element;
  });
}

}  // namespace

TensorData ReadNpy(std::string_view content, std::string_view source) {
  if (!content.starts_with(kNpyMark) || content.size() < 12)
    FailArgument("{} is not a .npy file, as numpy.save writes", source);
  const size_t start = content[6] == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &content[8], start - 8);
  if (start + length > content.size()) FailArgument("{} is truncated", source);
  const std::string_view header = content.substr(start, length);
  const std::string_view code = FieldOf(header, "descr").substr(0, 5);
  const auto traits = std::ranges::find_if(ElementTypes(), [&](const ElementTraits& each) {
    return code.size() == 5 && code.substr(2, 2) == each.npy && code[4] == code[0];
  });
  if (traits == ElementTypes().end())
    FailArgument("{} has a dtype, {}, that cannot be sent", source, Quoted(code));

  TensorData tensor{.type = traits->type, .bytes = std::string(content.substr(start + length))};
  std::string_view sizes = FieldOf(header, "shape");
  sizes = sizes.substr(0, sizes.find(')'));
  while (Trimmed(sizes).size() > 1) {
    sizes.remove_prefix(1);
    const size_t end = std::min(sizes.find(','), sizes.size());
    tensor.shape.push_back(ParseInteger(Trimmed(sizes.substr(0, end))).value_or(-1));
    sizes.remove_prefix(end);
  }
  if (std::ranges::any_of(tensor.shape, [](int64_t size) { return size < 0; }) ||
      ElementCount(tensor.shape) * traits->size != std::ssize(tensor.bytes))
    FailArgument("{} is damaged: it has {} bytes for shape {}", source, tensor.bytes.size(),
                 FormatShape(tensor.shape));
  for (auto at = tensor.bytes.begin(); code[1] == '>' && at != tensor.bytes.end(); at += traits->size)
    std::reverse(at, at + traits->size);
  if (FieldOf(header, "fortran_order").starts_with("True")) ToRowMajor(tensor);
  return tensor;
}

std::string WriteNpy(const TensorData& tensor) {
  if (tensor.type == ElementType::kBF16) return WriteNpy(Widened(tensor));
  std::string sizes;
  for (const int64_t size : tensor.shape) sizes += Format("{},", size);
  std::string header =
      Format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", TraitsOf(tensor.type).npy, sizes);
  header.resize(RoundUp(std::ssize(header) + 11, 64) - 11, ' ');
  header += '\n';
  return std::string(kNpyMark) + '\1' + '\0' + static_cast<char>(header.size()) +
         static_cast<char>(header.size() >> 8) + header + tensor.bytes;
}

TensorData FromJson(const Json& value, ElementType type, std::string_view source) {
  constexpr size_t kDeepest = 64;
  TensorData tensor{.type = type};
  for (const Json* level = &value; level->is_array() && tensor.shape.size() < kDeepest;
       level = &(*level)[0]) {
    tensor.shape.push_back(static_cast<int64_t>(level->size()));
    if (level->empty()) break;
  }
  std::vector<const Json*> leaves;
  GatherLeaves(value, tensor.shape, source, leaves);
  if (type == ElementType::kUnknown) {
    tensor.type = std::ranges::all_of(leaves, &Json::is_number_integer) ? ElementType::kInt64
                  : std::ranges::all_of(leaves, &Json::is_boolean)      ? ElementType::kBool
                                                                        : ElementType::kF32;
  }
  WithElement(tensor.type, [&]<typename T>(T /*kind*/) {
    for (const Json* leaf : leaves) {
      const std::optional<T> element = ReadElement<T>(*leaf);
      if (!element)
        FailArgument("{}: {} is not {}", source, leaf->is_structured() ? "an object" : Quoted(leaf->dump()),
                     TraitsOf(tensor.type).datatype);
      tensor.bytes.append(reinterpret_cast<const char*>(&*element), sizeof(T));
    }
  });
  if (const std::optional<DType> narrow = NarrowFloat(tensor.type)) {
    std::vector<float> values(leaves.size());
    std::ranges::copy(tensor.bytes, reinterpret_cast<char*>(values.data()));
    tensor.bytes.resize(2 * values.size());
    Narrow(values.data(), std::ssize(values), *narrow, tensor.bytes.data());
  }
  return tensor;
}

Json ToJsonValue(const TensorData& tensor) {
  size_t offset = 0;
  return Nest(Widened(tensor), 0, offset);
}

}  // namespace ballast
