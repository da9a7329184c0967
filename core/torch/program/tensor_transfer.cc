#include "core/torch/program/tensor_transfer.h"

#include <ATen/ScalarOps.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "core/base/arithmetic.h"
#include "core/base/error.h"
#include "core/torch/device_errors.h"

namespace ballast {
namespace {

constexpr auto kTypes = std::to_array<std::pair<ElementType, at::ScalarType>>({
    {ElementType::kF32, at::kFloat},
    {ElementType::kInt64, at::kLong},
    {ElementType::kF16, at::kHalf},
    {ElementType::kBF16, at::kBFloat16},
    {ElementType::kF64, at::kDouble},
    {ElementType::kBool, at::kBool},
    {ElementType::kUint8, at::kByte},
    {ElementType::kInt8, at::kChar},
    {ElementType::kInt16, at::kShort},
    {ElementType::kUint16, at::kUInt16},
    {ElementType::kInt32, at::kInt},
    {ElementType::kComplex64, at::kComplexFloat},
    {ElementType::kComplex128, at::kComplexDouble},
    {ElementType::kF8E4M3, at::kFloat8_e4m3fn},
    {ElementType::kF8E5M2, at::kFloat8_e5m2},
});

at::Tensor ViewOf(const TensorData& data) {
  return at::from_blob(const_cast<char*>(data.bytes.data()), data.shape, ScalarTypeOf(data.type));
}

}  // namespace

at::ScalarType ScalarTypeOf(ElementType type) {
  const auto* found = std::ranges::find(kTypes, type, [](const auto& pair) { return pair.first; });
  return found == kTypes.end() ? at::ScalarType::Undefined : found->second;
}

at::Tensor ToTensor(const TensorData& data, c10::Device device) {
  return ViewOf(data).to(device, ScalarTypeOf(data.type), false, true);
}

std::vector<TensorData> ToData(const std::vector<NamedValue>& values,
                               const std::function<void(int64_t)>& before) {
  std::vector<at::Tensor> tensors;
  std::vector<TensorData> outputs;
  int64_t bytes = 0;
  for (const auto& [name, value] : values) {
    const at::Tensor& tensor =
        tensors.emplace_back(value.isTensor() ? value.toTensor() : c10::scalar_to_tensor(value.toScalar()));
    const auto* found =
        std::ranges::find(kTypes, tensor.scalar_type(), [](const auto& pair) { return pair.second; });
    if (found == kTypes.end() || TraitsOf(found->first).datatype.empty())
      FailFile("output {} is of a type, {}, that cannot be sent", Quoted(name),
               c10::toString(tensor.scalar_type()));
    outputs.push_back({name, found->first, tensor.sizes().vec()});
    bytes = std::min(bytes + SaturatingMul(tensor.numel(), SizeOf(found->first)), kSaturated);
  }
  before(bytes);
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].bytes.resize(tensors[i].numel() * SizeOf(outputs[i].type));
    ViewOf(outputs[i]).copy_(tensors[i]);
  }
  return outputs;
}

void RethrowFromProgram(std::string_view who) {
  std::string message;
  try {
    RethrowFromDevice();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInternal) throw;
    message = error.what();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    // TorchScript puts its traceback first.
    const std::string_view text = Trimmed(error.what());
    message = text.substr(text.rfind('\n') + 1);
  }
  FailArgument("{} failed on these inputs: {}", who, Printable(message.substr(0, 500)));
}

}  // namespace ballast
