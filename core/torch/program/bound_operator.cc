#include "core/torch/program/bound_operator.h"

#include <ATen/ScalarOps.h>
#include <torch/headeronly/version.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/catalog/exported/operator_rules.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/library_buffers.h"
#include "core/torch/program/cushion.h"

namespace ballast {
namespace {

c10::OperatorHandle Find(const Node& node, const Path& file) {
  const std::string overload = node.target.substr(node.target.rfind('.') + 1);
  const auto handle = c10::Dispatcher::singleton().findSchema(
      {Format("aten::{}", BaseName(node.target)), overload == "default" ? "" : overload});
  if (!handle)
    FailFile("{}: operator {} is unknown to LibTorch {}", file.native(), Quoted(node.target), TORCH_VERSION);
  return *handle;
}

c10::IValue Convert(c10::IValue value, const c10::TypePtr& type, int64_t repeats) {
  if (const auto* optional = type->castRaw<c10::OptionalType>())
    return value.isNone() ? value : Convert(std::move(value), optional->getElementType(), repeats);
  if (const auto* list = type->castRaw<c10::ListType>()) {
    c10::impl::GenericList items(list->getElementType());
    // One number stands for all of a list of fixed size.
    const std::vector<c10::IValue> given =
        value.isList() ? value.toListRef().vec() : std::vector(repeats, value);
    for (const c10::IValue& item : given) items.push_back(Convert(item, list->getElementType(), 1));
    return items;
  }
  if (!value.isScalar()) return value;
  if (type->kind() == c10::TypeKind::TensorType) return at::native::wrapped_scalar_tensor(value.toScalar());
  if (type->kind() == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  if (type->kind() == c10::TypeKind::BoolType) return value.toScalar().toBool();
  return value;
}

}  // namespace

BoundOperator::BoundOperator(const Node& node, const Path& file, bool on_gpu)
    : handle_(Find(node, file)), cushioned_(NeedsCushion(handle_)) {
  const c10::FunctionSchema& schema = handle_.schema();
  if (on_gpu) check_ = CheckBeforeGpu(schema);
  for (const std::string& name : node.names) {
    const std::optional<int> position = schema.argumentIndexWithName(name);
    if (!position)
      FailFile("{}: operator {} has no argument {}", file.native(), Quoted(node.target), Quoted(name));
    positions_.push_back(*position);
  }
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    if (!argument.default_value() && std::ranges::count(positions_, i) == 0)
      FailFile("{}: operator {} lacks its argument {}", file.native(), Quoted(node.target),
               Quoted(argument.name()));
    if (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) written_.push_back(i);
    // The norms write these without their schemas saying so.
    if (argument.name().starts_with("running_")) statistics_.push_back(i);
    if (argument.name() == "training" || argument.name() == "use_input_stats") training_ = i;
  }
}

void BoundOperator::Call(c10::Stack& stack) const {
  if (check_) check_(stack);
  WatchHeap([&] {
    const HeapCushion cushion(cushioned_ ? CushionFor(stack) : 0);
    const KeptLibraryBuffers buffers;
    handle_.callBoxed(stack);
  });
}

c10::Stack BoundOperator::NewStack() const {
  c10::Stack stack;
  for (const c10::Argument& argument : handle_.schema().arguments())
    stack.push_back(argument.default_value().value_or(c10::IValue()));
  return stack;
}

void BoundOperator::Place(size_t operand, c10::IValue value, c10::Stack& stack) const {
  const c10::Argument& argument = handle_.schema().arguments()[positions_[operand]];
  stack[positions_[operand]] = Convert(std::move(value), argument.type(), argument.N().value_or(1));
}

std::vector<at::Tensor> BoundOperator::Written(const c10::Stack& stack) const {
  std::vector<at::Tensor> tensors;
  const auto add = [&](size_t position) {
    if (stack[position].isTensor()) tensors.push_back(stack[position].toTensor());
    if (stack[position].isTensorList())
      std::ranges::copy(stack[position].toTensorVector(), std::back_inserter(tensors));
  };
  std::ranges::for_each(written_, add);
  if (!statistics_.empty() && (!training_ || stack[*training_].toBool()))
    std::ranges::for_each(statistics_, add);
  return tensors;
}

}  // namespace ballast
