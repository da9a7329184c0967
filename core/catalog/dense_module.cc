#include "core/catalog/dense_module.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/format.h"
#include "core/base/units.h"
#include "core/formats/gguf_file.h"
#include "core/formats/model_files.h"
#include "core/kernels/block_types.h"
#include "core/kernels/elementwise.h"
#include "core/kernels/matmul.h"

namespace ballast {
namespace {

constexpr int64_t kWidestDense = 1 << 16;
constexpr int64_t kDenseBufferFloats = 64 * kKiB;

// Nothing for the identity.
std::optional<ActivationFunction> ReadDenseActivation(const JsonValue& field) {
  using enum ActivationFunction;
  constexpr std::array<std::string_view, 6> kNames = {"Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid"};
  constexpr std::array<std::optional<ActivationFunction>, 6> kFunctions = {std::nullopt, kTanh, kRelu,
                                                                           kGelu,        kSilu, kSigmoid};
  const std::string name = field.StringOr("torch.nn.Tanh");
  const auto* found = std::ranges::find(kNames, name.substr(name.rfind('.') + 1));
  if (!name.starts_with("torch.nn.") || found == kNames.end())
    field.Refuse("which is not supported; supported are torch.nn's " + Joined(kNames));
  return kFunctions[found - kNames.begin()];
}

Checkpoint OpenDenseWeights(ModelSource& source, const Path& folder, MemoryManager& memory) {
  const std::string part = folder / kWeightsFile;
  if (!source.Has(part) && source.Has((folder / kPickledWeightsFile).native())) {
    FailFile(
        "{} is a pickle, which is not read: load the model with sentence-transformers, and save it again",
        source.PathOf((folder / kPickledWeightsFile).native()).native());
  }
  source.RequireNoDoubt(part);
  return Checkpoint::OpenFile(source.PathOf(part), memory);
}

StoredTensor TakeDenseTensor(Checkpoint& checkpoint, const std::string& name, const Shape& shape) {
  const std::string& file = checkpoint.files[0]->path().native();
  const auto entry = checkpoint.tensors.extract(name);
  if (entry.empty()) FailFile("{} has no tensor '{}', which the config.json beside it calls for", file, name);
  const StoredTensor& tensor = entry.mapped();
  if (!tensor.dtype || tensor.shape != shape) {
    FailFile(
        "{}: tensor '{}' is {} of shape {}, but the config.json beside it calls for F32, F16 or BF16 of "
        "shape {}",
        file, name, Quoted(tensor.dtype_name), FormatShape(tensor.shape), FormatShape(shape));
  }
  return tensor;
}

// A GGUF file has the matrix among the network's, under the module's name. Its configuration is made from
// that.
StoredTensor FindDenseTensor(const GgufFile& gguf, const std::string& module) {
  const std::string name = module + ".weight";
  const StoredTensor& tensor = gguf.checkpoint.tensors.at(name);
  if (tensor.encoding == nullptr || tensor.shape.size() != 2) {
    FailFile(
        "{}: tensor '{}' is {} of shape {}, which is not supported; use another of the model's files, such "
        "as "
        "its Q8_0",
        tensor.file->path().native(), name, tensor.dtype_name, FormatShape(tensor.shape));
  }
  return tensor;
}

}  // namespace

DenseModule::DenseModule(ModelSource& source, const std::string& name, int64_t inputs,
                         MemoryManager& memory) {
  const std::string settings = Path(name) / kConfigFile;
  source.RequireNoDoubt(settings);
  const JsonValue config = source.ReadJson(settings);
  if (config["in_features"].Int(1, kSaturated) != inputs)
    config["in_features"].Refuse(Format("but the module before it gives {} values", inputs));
  const int64_t outputs = config["out_features"].Int(1, kWidestDense);
  for (const std::string_view field : {"module_input_name", "module_output_name"})
    config[field].RefuseUnless(R"("sentence_embedding")");
  config["use_residual"].RefuseUnless("false");
  activation_ = ReadDenseActivation(config["activation_function"]);

  if (const GgufFile* gguf = source.gguf()) {
    weight_ = FindDenseTensor(*gguf, name);
    return;
  }
  Checkpoint checkpoint = OpenDenseWeights(source, name, memory);
  weight_ = TakeDenseTensor(checkpoint, "linear.weight", {outputs, inputs});
  if (config["bias"].BoolOr(true)) bias_ = TakeDenseTensor(checkpoint, "linear.bias", {outputs});
  if (!checkpoint.tensors.empty()) {
    FailFile("{}: tensor {} has no place in the Dense module that the config.json beside it describes",
             weight_.file->path().native(), Quoted(checkpoint.tensors.begin()->first));
  }
}

// It holds at least one row of the matrix, or all of the bias.
int64_t DenseModule::buffer_floats() const {
  return std::max({std::min(kDenseBufferFloats, ElementCount(weight_.shape)), weight_.shape[1], outputs()});
}

void DenseModule::Apply(const Rows& x, const Rows& y, std::span<float> buffer) const {
  const File& file = *weight_.file;
  const BlockType* blocks = weight_.encoding->blocks();
  const DType dtype = blocks != nullptr ? DType::kF32 : weight_.dtype.value_or(DType::kF32);
  const int64_t row_bytes = weight_.encoding->RowBytes(x.width);
  const int64_t most = buffer_floats() / x.width;
  for (int64_t first = 0; first < y.width; first += most) {
    const int64_t rows = std::min(most, y.width - first);
    // Blocks are decoded in place, from the end of the room that their values take.
    std::byte* stored = std::as_writable_bytes(buffer).data() + rows * (x.width * SizeOf(dtype) - row_bytes);
    file.Read(weight_.offset + first * row_bytes, rows * row_bytes, stored);
    if (blocks != nullptr) DecodeBlocks(*blocks, stored, rows * x.width, buffer.data());
    MultiplyStreaming({.x = x,
                       .y = y.Columns(first, rows),
                       .weights = std::as_bytes(buffer).data(),
                       .dtype = dtype,
                       .overwrite = true});
  }
  if (bias_) {
    ReadWidened(file, bias_->offset, bias_->dtype.value_or(DType::kF32), y.width, buffer.data());
    Add(y, {buffer.data(), y.count, y.width, 0});
  }
  if (file.Changed()) file.FailChanged();
  if (activation_) Activate(y, *activation_, nullptr);
}

}  // namespace ballast
