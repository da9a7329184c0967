#include "server/api/triton/triton_program.h"

#include <cstring>

#include "core/base/error.h"
#include "server/api/triton/triton_tensors.h"

namespace ballast {
namespace {

template <typename Element, typename Repeated>
std::string Packed(const Repeated& values, const std::string& name) {
  std::string bytes(values.size() * sizeof(Element), '\0');
  for (int i = 0; i < values.size(); ++i) {
    const auto element = static_cast<Element>(values[i]);
    if constexpr (std::is_integral_v<Element>) {
      if (element != values[i])
        FailArgument("input {}: {} at position {} is outside its type", Quoted(name), values[i], i);
    }
    std::memcpy(&bytes[i * sizeof(Element)], &element, sizeof(Element));
  }
  return bytes;
}

std::string Packed(const inference::InferTensorContents& contents, ElementType type,
                   const std::string& name) {
  switch (type) {
    case ElementType::kBool:
      return Packed<bool>(contents.bool_contents(), name);
    case ElementType::kUint8:
      return Packed<uint8_t>(contents.uint_contents(), name);
    case ElementType::kUint16:
      return Packed<uint16_t>(contents.uint_contents(), name);
    case ElementType::kInt8:
      return Packed<int8_t>(contents.int_contents(), name);
    case ElementType::kInt16:
      return Packed<int16_t>(contents.int_contents(), name);
    case ElementType::kInt32:
      return Packed<int32_t>(contents.int_contents(), name);
    case ElementType::kInt64:
      return Packed<int64_t>(contents.int64_contents(), name);
    case ElementType::kF32:
      return Packed<float>(contents.fp32_contents(), name);
    case ElementType::kF64:
      return Packed<double>(contents.fp64_contents(), name);
    default:
      FailArgument("input {} is {}, which can be sent only in raw_input_contents", Quoted(name),
                   TraitsOf(type).datatype);
  }
}

}  // namespace

InferRequest TakeProgramRequest(inference::ModelInferRequest& in) {
  const bool raw = HasRawInputs(in);
  InferRequest request{.model = {in.model_name(), in.model_version()}};
  for (int i = 0; i < in.inputs_size(); ++i) {
    inference::ModelInferRequest::InferInputTensor& tensor = *in.mutable_inputs(i);
    RefuseExtensions(tensor.parameters(), tensor.name());
    const ElementType type = ReadDatatype(tensor.datatype(), tensor.name());
    request.inputs.push_back({tensor.name(),
                              type,
                              {tensor.shape().begin(), tensor.shape().end()},
                              raw ? std::move(*in.mutable_raw_input_contents(i))
                                  : Packed(tensor.contents(), type, tensor.name())});
  }
  for (const auto& output : in.outputs()) {
    RefuseExtensions(output.parameters(), output.name());
    request.outputs.push_back(output.name());
  }
  return request;
}

}  // namespace ballast
