#include "server/api/triton/triton_tensors.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/base/error.h"

namespace ballast {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are copied as they lie");

using InputTensor = inference::ModelInferRequest::InferInputTensor;

const TensorSignature& Find(const std::vector<TensorSignature>& tensors, const std::string& name,
                            std::string_view kind, const ModelDetails& model) {
  const auto found = std::ranges::find(tensors, name, &TensorSignature::name);
  if (found != tensors.end()) return *found;
  if (name.starts_with("text_") && !model.tokenizer_problem.empty()) FailFile("{}", model.tokenizer_problem);
  if (name.starts_with("text_") && !model.has_tokenizer) FailNoTokenizer(model.listing.name);
  std::vector<std::string_view> names;
  names.reserve(tensors.size());
  for (const TensorSignature& tensor : tensors) names.push_back(tensor.name);
  FailArgument("model {} has no {} {}; {}", Quoted(model.listing.name), kind, Quoted(name),
               Suggestion(name, names));
}

void CheckShape(const InputTensor& tensor, const TensorSignature& expected) {
  if (tensor.shape_size() > 2)
    FailArgument("input '{}' has {} dimensions, but must be {}", expected.name, tensor.shape_size(),
                 FormatShape(expected.shape));
  Shape shape(tensor.shape().begin(), tensor.shape().end());
  // Clients that batch send a column where a list is meant.
  if (expected.shape.size() == 1 && shape.size() == 2 && shape[1] == 1) shape.pop_back();
  if (!std::ranges::equal(shape, expected.shape, [](int64_t size, int64_t wanted) {
        return wanted < 0 ? size >= 0 : size == wanted;
      })) {
    FailArgument("input '{}' has shape {}, but must be {}", expected.name, FormatShape(shape),
                 FormatShape(expected.shape));
  }
  CheckBatchSize(shape[0]);
}

void CheckCount(std::string_view name, int64_t expected, int64_t found, std::string_view unit) {
  if (found != expected)
    FailArgument("input '{}' has {} {}, but its shape needs {}", name, found, unit, expected);
}

template <typename T>
T ReadAt(std::string_view raw, size_t offset) {
  T value;
  std::memcpy(&value, raw.substr(offset).begin(), sizeof(T));
  return value;
}

std::string& AddRaw(inference::ModelInferResponse& reply, std::string_view name, std::string_view datatype,
                    const Shape& shape) {
  inference::ModelInferResponse::InferOutputTensor& tensor = *reply.add_outputs();
  tensor.set_name(name);
  tensor.set_datatype(datatype);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  return *reply.add_raw_output_contents();
}

}  // namespace

void RefuseExtensions(const google::protobuf::Map<std::string, inference::InferParameter>& parameters,
                      std::string_view tensor) {
  for (const char* key : kRefusedExtensions) {
    if (parameters.contains(key)) FailArgument("tensor {}: {} is not supported", Quoted(tensor), key);
  }
}

bool HasRawInputs(const inference::ModelInferRequest& request) {
  const bool raw = request.raw_input_contents_size() > 0;
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    FailArgument("there are {} inputs but {} raw_input_contents", request.inputs_size(),
                 request.raw_input_contents_size());
  }
  return raw;
}

InputTensors::InputTensors(const inference::ModelInferRequest& request, const ModelDetails& model) {
  const bool raw = HasRawInputs(request);
  const Signature signature(model);
  for (int i = 0; i < request.inputs_size(); ++i) {
    const InputTensor& tensor = request.inputs(i);
    const TensorSignature& expected = Find(signature.inputs, tensor.name(), "input", model);
    if (tensor.datatype() != expected.datatype &&
        (tensor.datatype() != "INT32" || expected.datatype != "INT64")) {
      FailArgument("input '{}' is {}, but must be {}", expected.name, Quoted(tensor.datatype()),
                   expected.datatype);
    }
    RefuseExtensions(tensor.parameters(), expected.name);
    CheckShape(tensor, expected);
    const Input input{&tensor, raw ? &request.raw_input_contents(i) : nullptr,
                      ElementCount(Shape(tensor.shape().begin(), tensor.shape().end()))};
    if (!inputs_.emplace(expected.name, input).second)
      FailArgument("input '{}' is given twice", expected.name);
  }
  if (Has("text_input") == Has("input_ids"))
    FailArgument("give exactly one of the inputs 'text_input' and 'input_ids'");
}

Shape InputTensors::ShapeOf(std::string_view name) const {
  const InputTensor& tensor = *inputs_.at(name).tensor;
  return {tensor.shape().begin(), tensor.shape().end()};
}

std::vector<std::string> InputTensors::Strings(std::string_view name) const {
  if (!Has(name)) return {};
  const Input& input = inputs_.at(name);
  if (input.raw == nullptr) {
    const auto& strings = input.tensor->contents().bytes_contents();
    CheckCount(name, input.count, strings.size(), "elements");
    return {strings.begin(), strings.end()};
  }
  std::vector<std::string> strings;
  std::string_view rest = *input.raw;
  while (!rest.empty() && std::ssize(strings) < input.count) {
    if (rest.size() < 4 || ReadAt<uint32_t>(rest, 0) > rest.size() - 4) break;
    rest.remove_prefix(4 + strings.emplace_back(rest.substr(4, ReadAt<uint32_t>(rest, 0))).size());
  }
  if (!rest.empty() || std::ssize(strings) != input.count) {
    FailArgument("input '{}' is not {} elements of BYTES, each a 4-byte length and then that many bytes",
                 name, input.count);
  }
  return strings;
}

std::vector<int32_t> InputTensors::Integers(std::string_view name) const {
  if (!Has(name)) return {};
  const Input& input = inputs_.at(name);
  const inference::InferTensorContents& contents = input.tensor->contents();
  const bool wide = input.tensor->datatype() == "INT64";
  if (input.raw != nullptr) {
    CheckCount(name, input.count * (wide ? 8 : 4), std::ssize(*input.raw), "bytes");
  } else {
    CheckCount(name, input.count, wide ? contents.int64_contents_size() : contents.int_contents_size(),
               "elements");
  }
  const auto element = [&](int i) -> int64_t {
    if (input.raw == nullptr) return wide ? contents.int64_contents(i) : contents.int_contents(i);
    return wide ? ReadAt<int64_t>(*input.raw, i * sizeof(int64_t))
                : ReadAt<int32_t>(*input.raw, i * sizeof(int32_t));
  };
  std::vector<int32_t> values(input.count);
  for (int i = 0; i < input.count; ++i) {
    const int64_t value = element(i);
    if (!std::in_range<int32_t>(value))
      FailArgument("input '{}': {} at position {} is outside any vocabulary", name, value, i);
    values[i] = static_cast<int32_t>(value);
  }
  return values;
}

std::optional<bool> InputTensors::Flag(std::string_view name) const {
  if (!Has(name)) return std::nullopt;
  const Input& input = inputs_.at(name);
  const auto& typed = input.tensor->contents().bool_contents();
  CheckCount(name, 1, input.raw != nullptr ? std::ssize(*input.raw) : typed.size(), "elements");
  return input.raw != nullptr ? input.raw->front() != 0 : typed[0];
}

std::vector<std::string_view> ChooseOutputs(const inference::ModelInferRequest& request,
                                            const ModelDetails& model) {
  const Signature signature(model);
  std::vector<std::string_view> names;
  for (const auto& output : request.outputs()) {
    const std::string_view name = Find(signature.outputs, output.name(), "output", model).name;
    RefuseExtensions(output.parameters(), name);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  for (const TensorSignature& output : signature.outputs) {
    if (request.outputs().empty() && !output.optional) names.push_back(output.name);
  }
  return names;
}

void AppendText(std::string& raw, std::string_view text) {
  AppendRaw(raw, static_cast<uint32_t>(text.size()));
  raw += text;
}

int64_t IntegerAt(const char* raw, ElementType type) {
  const std::string_view bytes(raw, SizeOf(type));
  switch (type) {
    case ElementType::kInt8:
      return ReadAt<int8_t>(bytes, 0);
    case ElementType::kInt16:
      return ReadAt<int16_t>(bytes, 0);
    case ElementType::kUint16:
      return ReadAt<uint16_t>(bytes, 0);
    case ElementType::kInt32:
      return ReadAt<int32_t>(bytes, 0);
    case ElementType::kInt64:
      return ReadAt<int64_t>(bytes, 0);
    default:
      return ReadAt<uint8_t>(bytes, 0);
  }
}

std::optional<DType> DTypeOf(ElementType type) {
  if (type == ElementType::kF32) return DType::kF32;
  if (type == ElementType::kF16) return DType::kF16;
  return type == ElementType::kBF16 ? std::optional(DType::kBF16) : std::nullopt;
}

void AddOutput(inference::ModelInferResponse& reply, std::string_view name, const Shape& shape,
               std::span<const float> values) {
  AddRaw(reply, name, "FP32", shape)
      .assign(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void AddOutput(inference::ModelInferResponse& reply, std::string_view name, const Shape& shape,
               std::span<const int32_t> ids) {
  std::string& raw = AddRaw(reply, name, "INT64", shape);
  raw.reserve(ids.size() * sizeof(int64_t));
  for (const int64_t id : ids) AppendRaw(raw, id);
}

void AddOutput(inference::ModelInferResponse& reply, std::string_view name, std::string_view text) {
  AppendText(AddRaw(reply, name, "BYTES", {1}), text);
}

void AddOutput(inference::ModelInferResponse& reply, TensorData tensor) {
  AddRaw(reply, tensor.name, TraitsOf(tensor.type).datatype, tensor.shape) = std::move(tensor.bytes);
}

}  // namespace ballast
