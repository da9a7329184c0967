#include <ATen/ops/clone.h>
#include <c10/core/InferenceMode.h>
#include <caffe2/serialize/read_adapter_interface.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include "core/base/error.h"
#include "core/memory/heap/heap_meter.h"
#include "core/torch/metered_allocator.h"
#include "core/torch/program/interpreter.h"
#include "core/torch/program/tensor_transfer.h"
#include "core/torch/thread_limit.h"

namespace ballast {
namespace {

// The file that was measured, whatever has its name by now.
class OpenFile final : public caffe2::serialize::ReadAdapterInterface {
 public:
  explicit OpenFile(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  size_t size() const override { return file_->size(); }
  // This is called from C, so it does not throw.
  size_t read(uint64_t offset, void* to, size_t bytes, const char* /*what*/) const override {
    try {
      file_->Read(static_cast<int64_t>(offset), static_cast<int64_t>(bytes), to);
      return bytes;
    } catch (const Error&) {
      return 0;
    }
  }

 private:
  std::shared_ptr<const File> file_;
};

std::optional<ElementType> ElementTypeOf(const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::OptionalType:
      return ElementTypeOf(*type.containedType(0));
    case c10::TypeKind::TensorType:
      return ElementType::kUnknown;
    case c10::TypeKind::IntType:
      return ElementType::kInt64;
    case c10::TypeKind::FloatType:
      return ElementType::kF64;
    case c10::TypeKind::BoolType:
      return ElementType::kBool;
    default:
      return std::nullopt;
  }
}

// Named as an exported program's are.
void Flatten(const c10::IValue& value, const std::string& path, std::vector<NamedValue>& leaves) {
  const auto child = [&](std::string_view key) {
    return path.empty() ? std::string(key) : Format("{}_{}", path, key);
  };
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict())
      Flatten(entry.value(),
              child(entry.key().isString() ? entry.key().toStringRef() : c10::str(entry.key())), leaves);
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (size_t i = 0; i < items.size(); ++i)
      Flatten(items[i], path.empty() ? "" : child(std::to_string(i)), leaves);
  } else if (value.isTensor() || value.isScalar()) {
    leaves.emplace_back(path.empty() ? Format("output_{}", leaves.size()) : path, value);
  }
}

// A module of new objects with copies of the buffers, so that what a run changes is its own. The parameters
// are shared.
torch::jit::Module FreshCopy(const torch::jit::Module& module) {
  const c10::ClassTypePtr type = module.type();
  const c10::intrusive_ptr<c10::ivalue::Object> copy = module._ivalue()->copy();
  for (size_t i = 0; i < type->numAttributes(); ++i) {
    const c10::IValue& slot = copy->getSlot(i);
    if (slot.isModule()) {
      copy->setSlot(i, FreshCopy(slot.toObject())._ivalue());
    } else if (slot.isTensor() && !type->is_parameter(i) && slot.toTensor().defined()) {
      copy->setSlot(i, slot.toTensor().clone());
    } else if (slot.isList()) {
      copy->setSlot(i, slot.toList().copy());
    } else if (slot.isGenericDict()) {
      copy->setSlot(i, slot.toGenericDict().copy());
    }
  }
  return copy;
}

class Script final : public MeteredRunnable {
 public:
  Script(const ScriptArchive& archive, MemoryManager& memory)
      : code_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, archive.code_bytes)),
        tensor_bytes_(archive.tensor_bytes) {
    const std::string& path = archive.file->path().native();
    const MeteredScope scope(memory.Reserve(Purpose::kWeights, Lifetime::kModel, archive.tensor_bytes),
                             archive.code_bytes);
    try {
      WatchHeap([&] {
        module_ = torch::jit::load(std::make_shared<OpenFile>(archive.file), c10::Device(c10::kCPU), false);
      });
      module_.eval();
      arguments_ = module_.get_method("forward").function().getSchema().arguments();
    } catch (const std::exception& error) {
      scope.RethrowRefusal();
      const std::string_view text = Trimmed(error.what());
      FailFile("{} cannot be loaded as TorchScript: {}", path,
               Printable(text.substr(0, std::min<size_t>(text.find('\n'), 500))));
    }
    arguments_.erase(arguments_.begin());
    for (const c10::Argument& argument : arguments_) {
      const std::optional<ElementType> type = ElementTypeOf(*argument.type());
      const bool optional =
          argument.default_value() || argument.type()->kind() == c10::TypeKind::OptionalType;
      if (!type && !optional) {
        FailFile("{}: argument {} of forward is {}, but only tensors and numbers can be sent", path,
                 Quoted(argument.name()), argument.type()->annotation_str());
      }
      if (type) inputs_.push_back({.name = argument.name(), .type = *type, .optional = optional});
    }
  }

  int64_t held_bytes() const override { return code_.bytes() + tensor_bytes_; }

  std::vector<TensorData> Run(const ProgramCall& call) override {
    const ThreadLimit limit(call.threads);
    const c10::InferenceMode inference;
    // Profiling and fusing would keep a graph and compiled code for each shape.
    torch::jit::setGraphExecutorOptimize(false);
    try {
      c10::Stack stack;
      for (const c10::Argument& argument : arguments_) {
        c10::IValue& value = stack.emplace_back(argument.default_value().value_or(c10::IValue()));
        const auto given = std::ranges::find(call.inputs, argument.name(), &TensorData::name);
        if (given == call.inputs.end()) continue;
        const at::Tensor tensor = ToTensor(*given, c10::kCPU);
        value =
            ElementTypeOf(*argument.type()) == ElementType::kUnknown ? c10::IValue(tensor) : tensor.item();
      }
      std::vector<NamedValue> outputs;
      WatchHeap([&] { Flatten(FreshCopy(module_).forward(std::move(stack)), "", outputs); });
      return ToData(outputs, call.before_outputs);
    } catch (...) {
      RethrowFromProgram("forward");
    }
  }

 private:
  Reservation code_;
  const int64_t tensor_bytes_;  // The allocator holds their charge.
  torch::jit::Module module_;
  std::vector<c10::Argument> arguments_;
};

}  // namespace

std::unique_ptr<Runnable> LoadScript(const ScriptArchive& archive, MemoryManager& memory) {
  return std::make_unique<Script>(archive, memory);
}

}  // namespace ballast
