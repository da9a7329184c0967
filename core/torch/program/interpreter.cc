#include "core/torch/program/interpreter.h"

#include <ATen/autocast_mode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/catalog/exported/operator_rules.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/program/bound_operator.h"
#include "core/torch/program/reshaped_views.h"
#include "core/torch/program/tensor_transfer.h"
#include "core/torch/program/weight_access.h"
#include "core/torch/thread_limit.h"

namespace ballast {
namespace {

class Autocast {
 public:
  Autocast(c10::DeviceType device, ElementType type) : device_(device) {
    at::autocast::set_autocast_dtype(device, ScalarTypeOf(type));
    at::autocast::set_autocast_enabled(device, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() { at::autocast::set_autocast_enabled(device_, false); }

 private:
  c10::DeviceType device_;
};

// One run.
class Frame {
 public:
  Frame(const Program& program, WeightStore& weights, const ProgramCall& call)
      : program_(program),
        device_(weights.gpu() == nullptr ? "cpu" : weights.gpu()->traits().torch_device),
        weights_(program, weights, call, device_),
        values_(program.values.size()) {
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      const at::Tensor input = ToTensor(call.inputs[i], device_);
      Store(program.inputs[i].operand, program.inputs[i].number ? c10::IValue(input.item()) : input);
    }
  }

  // Returns whether it jumps.
  bool Run(const Node& node, const std::optional<BoundOperator>& bound) {
    switch (node.kind) {
      case Node::Kind::kOperator:
        if (bound) RunOperator(node, *bound);
        break;
      case Node::Kind::kPython:
        RunPython(node);
        break;
      case Node::Kind::kCopy:
        for (size_t i = 0; i < node.results.size(); ++i) Store(node.results[i], Load(node.operands[i]));
        break;
      case Node::Kind::kJump:
        return node.operands.empty() || !IsTrue(Load(node.operands[0]));
      default:
        RunSliced(node);
    }
    return false;
  }

  void Free(ValueId value) { values_[value] = c10::IValue(); }

  c10::IValue Load(const Operand& operand) {
    return std::visit([this](const auto& content) { return Load(content); }, operand.content);
  }

 private:
  static bool IsTrue(const c10::IValue& value) {
    return value.isTensor() ? value.toTensor().is_nonzero() : value.toScalar().toBool();
  }

  template <typename T>
  c10::IValue Load(const T& content) {
    if constexpr (std::is_same_v<T, std::monostate>) {
      return {};
    } else if constexpr (std::is_same_v<T, std::complex<double>>) {
      return c10::complex<double>(content);
    } else if constexpr (std::is_same_v<T, ElementType>) {
      return ScalarTypeOf(content);
    } else if constexpr (std::is_same_v<T, Operand::MemoryFormat>) {
      using enum c10::MemoryFormat;
      return std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}[content.code - 1];
    } else if constexpr (std::is_same_v<T, Operand::Strided>) {
      return c10::kStrided;
    } else if constexpr (std::is_same_v<T, Operand::Device>) {
      return device_;
    } else if constexpr (std::is_same_v<T, Operand::Value>) {
      return values_[content.id];
    } else if constexpr (std::is_same_v<T, Operand::Weight>) {
      return weights_.Whole(content);
    } else if constexpr (std::is_same_v<T, Operand::List>) {
      c10::impl::GenericList items(c10::AnyType::get());
      for (const Operand& item : content) items.push_back(Load(item));
      return items;
    } else {
      return content;
    }
  }

  void Store(const Operand& result, c10::IValue value) {
    if (const auto* list = result.get<Operand::List>()) {
      const c10::ArrayRef<c10::IValue> items = value.toListRef();
      for (size_t i = 0; i < list->size(); ++i) Store((*list)[i], items.at(i));
    } else if (const auto* own = result.get<Operand::Value>()) {
      values_[own->id] = std::move(value);
    }
  }

  void RunOperator(const Node& node, const BoundOperator& bound) {
    c10::Stack stack = bound.NewStack();
    // In the graph's order, which is the order in which weights arrive.
    for (size_t i = 0; i < node.operands.size(); ++i) bound.Place(i, Load(node.operands[i]), stack);
    if (node.target == "aten.view.default" || node.target == "aten._unsafe_view.default") {
      WatchHeap([&] { stack[0] = views_.View(stack[0].toTensor(), stack[1].toIntVector()); });
      Store(node.results.at(0), std::move(stack[0]));
      return;
    }
    for (const at::Tensor& tensor : bound.Written(stack)) {
      views_.RequireWritable(tensor);
      weights_.Unshare(tensor);
    }
    std::optional<Autocast> autocast;
    if (node.autocast != ElementType::kUnknown) autocast.emplace(device_.type(), node.autocast);
    bound.Call(stack);
    for (size_t i = 0; i < std::min(node.results.size(), stack.size()); ++i)
      Store(node.results[i], std::move(stack[i]));
  }

  void RunPython(const Node& node) {
    std::vector<PythonNumber> numbers;
    for (const Operand& operand : node.operands) {
      const c10::IValue value = Load(operand);
      numbers.push_back(value.isBool()  ? PythonNumber(value.toBool())
                        : value.isInt() ? PythonNumber(value.toInt())
                                        : value.toDouble());
    }
    Store(node.results.at(0),
          std::visit([](auto number) { return c10::IValue(number); }, ApplyPython(node.target, numbers)));
  }

  void RunSliced(const Node& node) {
    const at::Tensor x = Load(node.operands[0]).toTensor();
    const at::Tensor bias = Load(node.operands[2]).toOptional<at::Tensor>().value_or(at::Tensor());
    const Operand::Weight& weight = *node.operands[1].get<Operand::Weight>();
    Store(node.results.at(0),
          node.kind == Node::Kind::kLookup
              ? weights_.LookUp(x, weight)
              : weights_.Multiply(x, weight, bias, node.kind == Node::Kind::kInputMajorProduct));
  }

  const c10::InferenceMode inference_;
  const Program& program_;
  const c10::Device device_;
  WeightAccess weights_;
  ReshapedViews views_;
  std::vector<c10::IValue> values_;
};

class Interpreter final : public MeteredRunnable {
 public:
  Interpreter(const Program& program, WeightStore& weights)
      : program_(program), weights_(weights), freed_(program.nodes.size() + 1) {
    for (const ProgramPort& port : program.inputs) inputs_.push_back(port.form);
    for (const ProgramPort& port : program.outputs) outputs_.push_back(port.form);
    for (const Node& node : program.nodes) {
      std::optional<BoundOperator>& bound = operators_.emplace_back();
      // That check is of the device and the strides at export, which need not be these.
      if (node.kind == Node::Kind::kOperator && BaseName(node.target) != "_assert_tensor_metadata")
        bound.emplace(node, program.file->path(), weights.gpu() != nullptr);
    }
    for (ValueId value = 0; value < std::ssize(program.values); ++value)
      freed_[program.values[value].last_use].push_back(value);
  }

  std::vector<TensorData> Run(const ProgramCall& call) override {
    const ThreadLimit limit(call.threads);
    size_t at = 0;
    try {
      Frame frame(program_, weights_, call);
      while (at < program_.nodes.size()) {
        if (call.abandoned()) throw CancelledError();
        if (weights_.gpu() == nullptr) limit.LetOthersPass();
        const size_t next = frame.Run(program_.nodes[at], operators_[at]) ? program_.nodes[at].next : at + 1;
        for (; at < next; ++at) {
          for (const ValueId value : freed_[at]) frame.Free(value);
        }
      }
      std::vector<NamedValue> outputs;
      outputs.reserve(program_.outputs.size());
      for (const ProgramPort& port : program_.outputs)
        outputs.emplace_back(port.form.name, frame.Load(port.operand));
      return ToData(outputs, call.before_outputs);
    } catch (...) {
      RethrowFromProgram(at < program_.nodes.size() ? Format("operator {}", Quoted(program_.nodes[at].target))
                                                    : "the program");
    }
  }

 private:
  const Program& program_;
  WeightStore& weights_;
  std::vector<std::optional<BoundOperator>> operators_;  // For each node.
  std::vector<std::vector<ValueId>> freed_;              // After each.
};

}  // namespace

std::unique_ptr<Runnable> BindExported(const Program& program, WeightStore& weights) {
  return std::make_unique<Interpreter>(program, weights);
}

}  // namespace ballast
