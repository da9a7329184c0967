#pragma once

#include <inference/inference.pb.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/formats/safetensors.h"
#include "server/api/triton/triton_signature.h"

namespace ballast {

// The input tensors of a request, raw or typed, checked against a signature. Everything throws
// kInvalidArgument, naming the tensor.
class InputTensors {
 public:
  InputTensors(const inference::ModelInferRequest& request, const ModelDetails& model);

  bool Has(std::string_view name) const { return inputs_.contains(name); }
  Shape ShapeOf(std::string_view name) const;
  // Each is empty for a tensor that was not sent.
  std::vector<std::string> Strings(std::string_view name) const;
  std::vector<int32_t> Integers(std::string_view name) const;
  std::optional<bool> Flag(std::string_view name) const;

 private:
  struct Input {
    const inference::ModelInferRequest::InferInputTensor* tensor;
    const std::string* raw;  // Null if its contents are typed.
    int64_t count;
  };

  std::map<std::string_view, Input> inputs_;
};

// Whether its inputs' contents are raw, and then one for each.
bool HasRawInputs(const inference::ModelInferRequest& request);
inline constexpr std::array kRefusedExtensions = {"shared_memory_region", "classification"};
void RefuseExtensions(const google::protobuf::Map<std::string, inference::InferParameter>& parameters,
                      std::string_view tensor);

// The names of the outputs to send: those that the request asks for, or else the usual ones.
std::vector<std::string_view> ChooseOutputs(const inference::ModelInferRequest& request,
                                            const ModelDetails& model);

// Elements as they lie in raw contents.

template <typename T>
void AppendRaw(std::string& raw, T value) {
  raw.append(reinterpret_cast<const char*>(&value), sizeof(T));
}
void AppendText(std::string& raw, std::string_view text);
// Of an integer type, or BOOL.
int64_t IntegerAt(const char* raw, ElementType type);
// For the floating types that f32 can hold.
std::optional<DType> DTypeOf(ElementType type);

// Each adds an output, with raw contents.
void AddOutput(inference::ModelInferResponse& reply, std::string_view name, const Shape& shape,
               std::span<const float> values);
void AddOutput(inference::ModelInferResponse& reply, std::string_view name, const Shape& shape,
               std::span<const int32_t> ids);
void AddOutput(inference::ModelInferResponse& reply, std::string_view name, std::string_view text);
void AddOutput(inference::ModelInferResponse& reply, TensorData tensor);

}  // namespace ballast
