#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "core/catalog/exported/program.h"
#include "core/torch/program/device_asserts.h"

namespace ballast {

// A node's ATen operator, with its operands matched to the schema by name.
class BoundOperator {
 public:
  // Throws kFailedPrecondition, naming it, if this LibTorch has no such operator or it takes other arguments.
  BoundOperator(const Node& node, const Path& file, bool on_gpu);

  // With the defaults in place.
  c10::Stack NewStack() const;
  // Converts the node's operand of that index as Python's binding would.
  void Place(size_t operand, c10::IValue value, c10::Stack& stack) const;
  // The tensors that a call would write.
  std::vector<at::Tensor> Written(const c10::Stack& stack) const;
  // Leaves the results on the stack. What it allocates is metered.
  void Call(c10::Stack& stack) const;

 private:
  c10::OperatorHandle handle_;
  std::vector<size_t> positions_;  // For each operand.
  std::vector<size_t> written_;
  std::optional<size_t> training_;  // The flag under which it updates running statistics.
  std::vector<size_t> statistics_;
  bool cushioned_;
  OperandCheck check_;  // Empty unless it could end a GPU.
};

}  // namespace ballast
