#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/formats/tensor_data.h"

namespace ballast {

// Between the daemon's tensors and LibTorch's. Only this folder's sources include this.

at::ScalarType ScalarTypeOf(ElementType type);
// A copy, so that a program may write to it, and its alignment is always the same.
at::Tensor ToTensor(const TensorData& data, c10::Device device);

using NamedValue = std::pair<std::string, c10::IValue>;

// Tensors and numbers. `before` is told their size first.
std::vector<TensorData> ToData(const std::vector<NamedValue>& values,
                               const std::function<void(int64_t)>& before);

// Throws the exception being handled again. LibTorch's complaint becomes kInvalidArgument, as said by `who`,
// unless a GPU is full.
[[noreturn]] void RethrowFromProgram(std::string_view who);

}  // namespace ballast
