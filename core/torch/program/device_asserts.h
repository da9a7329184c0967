#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace ballast {

// Throws kInvalidArgument if these operands of one operator would fail an assertion in a GPU's kernel.
using OperandCheck = std::function<void(const c10::Stack& stack)>;

// On the CPU a bad index is an exception. On a GPU it is an assertion, which ends the device for every
// request. So an operator that has one gets a check beforehand, at the cost of a wait. Empty for any other.
OperandCheck CheckBeforeGpu(const c10::FunctionSchema& schema);

}  // namespace ballast
