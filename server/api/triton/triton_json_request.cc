#include "server/api/triton/triton_json_request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <span>
#include <utility>

#include "core/base/dtype.h"
#include "server/api/triton/triton_tensors.h"

namespace ballast {
namespace {

using ParameterMap = google::protobuf::Map<std::string, inference::InferParameter>;

const Json& MembersOf(const Field& field) {
  static const Json kNone = Json::object();
  if (field.present() && !field.is_object()) field.Refuse("but it must be an object");
  return field.present() ? field.json() : kNone;
}

std::string PlainOrJson(const Json& value) {
  return value.is_string() ? value.get<std::string>() : Dump(value);
}

// A list or an object becomes JSON text, as it is over gRPC.
void SetParameter(const std::string& name, const Json& value, ParameterMap& out) {
  if (value.is_null()) return;
  inference::InferParameter& parameter = out[name];
  if (value.is_boolean()) {
    parameter.set_bool_param(value.get<bool>());
  } else if (value.is_number_unsigned()) {
    parameter.set_uint64_param(value.get<uint64_t>());
  } else if (value.is_number_integer()) {
    parameter.set_int64_param(value.get<int64_t>());
  } else if (value.is_number()) {
    parameter.set_double_param(value.get<double>());
  } else {
    parameter.set_string_param(PlainOrJson(value));
  }
}

void SetParameters(const Field& parameters, ParameterMap& out) {
  for (const auto& [name, value] : MembersOf(parameters).items()) SetParameter(name, value, out);
}

// No other parameter of a tensor is read from the message.
void SetExtensions(const Field& parameters, ParameterMap& out) {
  for (const char* name : kRefusedExtensions) {
    if (parameters[name].present()) SetParameter(name, parameters[name].json(), out);
  }
}

int64_t ReadSize(const Field& field) {
  const int64_t size = field.Integer().value_or(-1);
  if (size < 0) field.Refuse("but it must be a whole number, 0 or more");
  return size;
}

// Visits the elements in order. False if the lists are not nested in that shape.
// NOLINTNEXTLINE(misc-no-recursion): a body's depth is bounded.
bool VisitElements(const Json& data, std::span<const int64_t> shape,
                   const std::function<void(const Json&)>& visit) {
  if (shape.empty()) {
    if (!data.is_array()) visit(data);
    return !data.is_array();
  }
  return data.is_array() && std::cmp_equal(data.size(), shape[0]) &&
         // NOLINTNEXTLINE(misc-no-recursion)
         std::ranges::all_of(data,
                             [&](const Json& item) { return VisitElements(item, shape.subspan(1), visit); });
}

// Each of these is false if the value is not of that type.

bool AppendFloat(double value, DType type, std::string& raw) {
  auto single = static_cast<float>(value);
  std::array<char, sizeof(float)> bytes{};
  Narrow(&single, 1, type, bytes.data());
  raw.append(bytes.data(), SizeOf(type));
  Widen(bytes.data(), type, 1, &single);
  return std::isfinite(single);
}

bool AppendInteger(const Json& value, ElementType type, std::string& raw) {
  if (value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>())) return false;
  if (const double number = value.get<double>();
      value.is_number_float() && (std::trunc(number) != number || std::abs(number) > 1e15))
    return false;
  const auto integer = value.get<int64_t>();
  const size_t start = raw.size();
  raw.append(reinterpret_cast<const char*>(&integer), SizeOf(type));
  return IntegerAt(&raw[start], type) == integer && (type != ElementType::kBool || integer <= 1);
}

bool AppendNumber(const Json& value, ElementType type, std::string& raw) {
  if (type == ElementType::kBool && value.is_boolean()) {
    raw += static_cast<char>(value.get<bool>());
    return true;
  }
  if (!value.is_number()) return false;
  if (const std::optional<DType> narrow = DTypeOf(type))
    return AppendFloat(value.get<double>(), *narrow, raw);
  if (type != ElementType::kF64) return AppendInteger(value, type, raw);
  AppendRaw(raw, value.get<double>());
  return true;
}

std::string PackedData(const Field& data, const inference::ModelInferRequest::InferInputTensor& tensor) {
  const Shape shape(tensor.shape().begin(), tensor.shape().end());
  const bool flat = data.is_array() && (data.json().empty() || !data.json()[0].is_array());
  const Shape nesting = flat ? Shape{ElementCount(shape)} : shape;
  const bool texts = tensor.datatype() == "BYTES";
  const ElementType type = texts ? ElementType::kUnknown : ReadDatatype(tensor.datatype(), tensor.name());
  size_t bytes = 0;
  const auto measure = [&](const Json& value) {
    bytes += texts && value.is_string() ? sizeof(uint32_t) + value.get_ref<const std::string&>().size()
                                        : SizeOf(type);
  };
  if (!data.present() || !VisitElements(data.json(), nesting, measure)) {
    data.Refuse(Format("but input {} has shape {}, so it must be a list of {}, or lists nested in that shape",
                       Quoted(tensor.name()), FormatShape(shape), ElementCount(shape)));
  }
  std::string raw;
  raw.reserve(bytes);
  int64_t position = 0;
  VisitElements(data.json(), nesting, [&](const Json& value) {
    if (texts && value.is_string()) {
      AppendText(raw, value.get_ref<const std::string&>());
    } else if (texts || !AppendNumber(value, type, raw)) {
      FailArgument("input {}: the {} at position {} is not a value of {}", Quoted(tensor.name()),
                   value.is_number() ? "number " + Dump(value) : value.type_name(), position,
                   tensor.datatype());
    }
    ++position;
  });
  return raw;
}

void AddInput(const Field& given, std::string_view& tensors, inference::ModelInferRequest& request) {
  inference::ModelInferRequest::InferInputTensor& tensor = *request.add_inputs();
  tensor.set_name(given["name"].String());
  tensor.set_datatype(given["datatype"].String());
  const Field shape = given["shape"];
  if (!shape.is_array()) shape.Refuse("but it must be a list of sizes");
  for (size_t i = 0; i < shape.Size(); ++i) tensor.add_shape(ReadSize(shape.At(i)));
  SetExtensions(given["parameters"], *tensor.mutable_parameters());
  RefuseExtensions(tensor.parameters(), tensor.name());
  const Field binary = given["parameters"]["binary_data_size"];
  if (!binary.present()) {
    request.add_raw_input_contents(PackedData(given["data"], tensor));
    return;
  }
  if (given["data"].present()) binary.Refuse("but the input has 'data' too; give one of them");
  const int64_t size = ReadSize(binary);
  if (size > std::ssize(tensors)) {
    binary.Refuse(
        Format("but only {} bytes are left after the JSON, whose size goes in the header "
               "Inference-Header-Content-Length",
               tensors.size()));
  }
  request.add_raw_input_contents(tensors.substr(0, size));
  tensors.remove_prefix(size);
}

void AddTextInput(std::string_view name, std::string_view text, inference::ModelInferRequest& request) {
  inference::ModelInferRequest::InferInputTensor& tensor = *request.add_inputs();
  tensor.set_name(name);
  tensor.set_datatype("BYTES");
  tensor.add_shape(1);
  AppendText(*request.add_raw_input_contents(), text);
}

}  // namespace

inference::ModelInferRequest ReadInferBody(const Field& body, std::string_view tensors) {
  inference::ModelInferRequest request;
  request.set_id(body["id"].StringOr(""));
  SetParameters(body["parameters"], *request.mutable_parameters());
  const Field inputs = body["inputs"];
  if (!inputs.is_array()) inputs.Refuse("but it must be a list of tensors");
  for (size_t i = 0; i < inputs.Size(); ++i) AddInput(inputs.At(i), tensors, request);
  if (!tensors.empty())
    FailArgument("the body ends with {} bytes that no input's binary_data_size accounts for", tensors.size());
  const Field outputs = body["outputs"];
  for (size_t i = 0; i < outputs.Size(); ++i) {
    inference::ModelInferRequest::InferRequestedOutputTensor& output = *request.add_outputs();
    output.set_name(outputs.At(i)["name"].String());
    SetExtensions(outputs.At(i)["parameters"], *output.mutable_parameters());
  }
  return request;
}

inference::ModelInferRequest ReadGenerateBody(const Field& body) {
  inference::ModelInferRequest request;
  request.set_id(body["id"].StringOr(""));
  request.add_outputs()->set_name("text_output");
  AddTextInput("text_input", body["text_input"].String(), request);
  for (const auto& [name, value] : body.json().items()) {
    if (name == "sampling_parameters" && !value.is_null()) {
      AddTextInput(name, PlainOrJson(value), request);
    } else if (name != "id" && name != "text_input" && name != "parameters") {
      SetParameter(name, value, *request.mutable_parameters());
    }
  }
  SetParameters(body["parameters"], *request.mutable_parameters());
  return request;
}

inference::RepositoryModelLoadRequest ReadLoadBody(const Field& body) {
  inference::RepositoryModelLoadRequest request;
  const Field parameters = body["parameters"];
  for (const auto& [name, value] : MembersOf(parameters).items())
    (*request.mutable_parameters())[name].set_string_param(PlainOrJson(value));
  return request;
}

}  // namespace ballast
