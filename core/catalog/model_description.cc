#include "core/catalog/model_description.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/catalog/binding.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/catalog/fused_tensors.h"
#include "core/catalog/ollama_conventions.h"
#include "core/catalog/template_option.h"
#include "core/families/families.h"
#include "core/formats/gguf_names.h"
#include "core/formats/hub_snapshot.h"
#include "core/formats/model_folder.h"
#include "core/formats/ollama_store.h"
#include "core/gguf/gguf_source.h"
#include "core/nn/experts.h"
#include "core/os/mapped_file.h"
#include "core/weights/host_experts.h"

namespace ballast {
namespace {

// Bounds on the heap that an open model takes.
constexpr int64_t kBytesPerModel = 16 * kKiB;
constexpr int64_t kBytesPerWeight = 512;
constexpr int64_t kBytesPerEntry = 288;  // Of a weight in its store alone.
constexpr int64_t kBytesPerExpert = 256;
constexpr int64_t kBytesPerRange = 64;
constexpr int64_t kBytesPerPlane = 96;
constexpr int64_t kBytesPerPage = 256;

constexpr int64_t kLargestCopy = 64 * kKiB;

void RefuseOption(bool set, std::string_view option, std::string_view reason) {
  if (set) FailArgument("option '{}': {}", option, reason);
}

void RefuseRequestDefaults(const ModelOptions& options) {
  RefuseOption(!options.requests.empty(), options.requests.first_key, "it is for models that generate");
  RefuseOption(options.draft > DraftKind::kNone, "draft", "it is for models that generate");
}

// People publish merged weights beside the adapter that went into them. Asked for such a repository,
// transformers applies the adapter to the base that it names, and not a second time to those weights.
bool NamesAnotherRepository(const Path& folder, MemoryManager& memory) {
  const std::optional<HubSnapshot> snapshot = HubSnapshot::At(folder);
  return snapshot && JsonValue::Read(folder / kAdapterConfigFile, memory)["base_model_name_or_path"].StringOr(
                         "") != snapshot->repository();
}

// The quantized encoding that takes the most bytes, or `plain` if there is none.
const Encoding& MainEncoding(std::span<const StoredTensor* const> tensors, const Encoding& plain) {
  std::map<const Encoding*, int64_t> bytes = {{&plain, 0}};
  for (const StoredTensor* tensor : tensors) {
    if (tensor->encoding->plain() == nullptr) bytes[tensor->encoding] += tensor->bytes;
  }
  return *std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

// Nothing if the folder is to be read as a network.
std::optional<Path> FindProgram(FolderSource& folder) {
  if (folder.HasCheckpoint()) return std::nullopt;
  if (folder.Has(kExportedFile)) return folder.PathOf(kExportedFile);
  const std::vector<Path> archives = FindArchives(folder.location());
  if (archives.size() > 1)
    FailFile("{} has {} .pt2 files; name the one to serve model.pt2", folder.location().native(),
             archives.size());
  if (!archives.empty()) return archives[0];
  if (folder.Has(kScriptFile)) return folder.PathOf(kScriptFile);

  folder.RequireNoDoubt(kConfigFile);
  if (!folder.Has(kConfigFile)) {
    FailFile(
        "{} is missing; a model is a folder as transformers saves it, or one with a .pt2 file or a model.pt",
        folder.PathOf(kConfigFile).native());
  }
  if (!IdentifyFile(folder.PathOf(kPickledWeightsFile))) folder.RequireNoDoubt(kWeightsFile);
  return std::nullopt;
}

}  // namespace

ModelDescription::ModelDescription(Path model_path, const Settings& overrides, MemoryManager& memory)
    : path(std::move(model_path)),
      charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, kBytesPerModel)),
      watched_(memory) {
  std::error_code ignored;
  const bool named_gguf = IsGgufName(path) && !std::filesystem::is_directory(path, ignored);
  const bool lone = named_gguf || std::filesystem::is_regular_file(path, ignored);
  folder = lone ? path.parent_path() : path;
  watched_.Watch(folder / kOptionsFile);
  {
    const Reservation parsing =
        memory.Reserve(Purpose::kMetadata, Lifetime::kModel, SettingsParseBytes(folder / kOptionsFile));
    options = ModelOptions::Read(folder, overrides);
  }

  if (lone && OllamaStoreOf(path)) {
    const OllamaModel layers = OllamaModel::Read(path, watched_, memory);
    ReadGguf(layers.weights, &layers, memory);
  } else if (named_gguf || (lone && HasGgufMagic(path))) {
    ReadGguf(path, nullptr, memory);
  } else {
    ReadFolder(lone, memory);
  }
  WatchWeightFiles();
  RefuseOption(adapter() == nullptr && !options.base.empty(), "base",
               "it is for adapters, and this folder has no adapter_config.json");
  RefuseOption(kind() == ModelKind::kProgram && options.dtype && NameOf(*options.dtype) != dtype_name,
               "dtype", "a program runs as it was exported");
  RefuseOption(!options.chat_template.empty() && (network().layers.empty() || !network().generates()),
               "chat_template", "it is for models that generate, and an adapter has its own or its base's");
  if (kind() != ModelKind::kGenerator) RefuseRequestDefaults(options);
}

void ModelDescription::ReadFolder(bool lone, MemoryManager& memory) {
  FolderSource source(folder, watched_, memory);
  const bool adapted = !lone && source.Has(kAdapterConfigFile);
  if (adapted &&
      (!source.HasCheckpoint() || !options.base.empty() || NamesAnotherRepository(folder, memory))) {
    ReadAdapter(source, memory);
  } else if (const std::optional<Path> file = lone ? path : FindProgram(source)) {
    ReadProgram(*file, memory);
  } else {
    source.RequireNoDoubt(kAdapterConfigFile, Doubt::kIfKnownToExist);
    NetworkModel& model = ReadNetwork(source, nullptr, memory);
    ReadWeights(model, source.ReadCheckpoint());
    if (adapted) model.embedded.reset(new ModelDescription(*this, memory));
  }
}

void ModelDescription::ReadGguf(const Path& file, const OllamaModel* layers, MemoryManager& memory) {
  GgufSource source(file, watched_, memory);
  NetworkModel& model = ReadNetwork(source, layers, memory);
  model.gguf = file;
  ReadWeights(model, source.PlaceWeights(model.network));
  // The converter keeps only the text model, and does not say whether there was more.
  AcceptMultimodalNames(model.network);
  if (model.in_blocks && !source.gguf()->FileTypeName().empty()) dtype_name = source.gguf()->FileTypeName();
}

ModelDescription::ModelDescription(const ModelDescription& whole, MemoryManager& memory)
    : path(whole.path),
      folder(whole.folder),
      options{.pinned = whole.options.pinned},
      charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, kBytesPerModel)),
      watched_(memory) {
  FolderSource source(folder, watched_, memory);
  ReadAdapter(source, memory);
  adapter()->Bind(whole.network(), folder.native());
  WatchWeightFiles();
}

void ModelDescription::WatchWeightFiles() {
  for (const auto& file : files) {
    watched_.Add(*file);
    charge_.Grow(CeilDiv(file->size(), kPageBytes) * kBytesPerPage);
  }
  if (const auto& embedded = as_network().embedded) watched_.Add(embedded->watched_);
}

ModelKind ModelDescription::kind() const {
  if (program() != nullptr || script() != nullptr) return ModelKind::kProgram;
  return adapter() != nullptr || network().generates() ? ModelKind::kGenerator : ModelKind::kEncoder;
}

std::string_view ModelDescription::architecture() const {
  if (adapter() != nullptr) return "lora";
  if (program() != nullptr) return "exported";
  if (script() != nullptr) return "torchscript";
  return network().model_type;
}

int64_t ModelDescription::bytes() const {
  return charge_.bytes() + watched_.bytes() + (program() == nullptr ? 0 : program()->charge.bytes());
}

const Adapter* ModelDescription::adapter() const {
  return as_adapter() == nullptr ? nullptr : &as_adapter()->adapter;
}

const Program* ModelDescription::program() const {
  const auto* exported = std::get_if<ExportedModel>(&content_);
  return exported == nullptr ? nullptr : &exported->program;
}

const std::string& ModelDescription::batch_symbol() const {
  static const std::string none;
  const auto* exported = std::get_if<ExportedModel>(&content_);
  return exported == nullptr ? none : exported->batch_symbol;
}

const NetworkModel& ModelDescription::as_network() const {
  static const NetworkModel none{};
  const auto* model = std::get_if<NetworkModel>(&content_);
  return model == nullptr ? none : *model;
}

const Conventions& ModelDescription::conventions() const {
  const AdapterModel* model = as_adapter();
  return model != nullptr && model->conventions ? *model->conventions : as_network().conventions;
}

void ModelDescription::Adapt(const ModelDescription& base, const std::string& base_name,
                             MemoryManager& memory) {
  if (base.as_network().embedded)
    FailFile("the adapter's base, {}, has another adapter in its folder", Quoted(base_name));
  auto& model = std::get<AdapterModel>(content_);
  model.adapter.Bind(base.network(), base_name);
  model.base_name = base_name;
  model.base_folder = base.path;

  FolderSource own(folder, watched_, memory);
  if (!base.network().generates()) RefuseRequestDefaults(options);
  if (!Conventions::BroughtBy(own, base.network()) && options.requests.empty()) return;
  watched_.Watch(base.folder / kOptionsFile);
  const auto read_over = [&](ModelSource&& of_base) {
    const JsonValue config = of_base.ReadJson(kConfigFile);
    return Conventions::Read({own, &of_base, config, base.network(), base.context()}, charge_, memory);
  };
  const Path& gguf = base.as_network().gguf;
  Conventions& conventions =
      model.conventions.emplace(gguf.empty() ? read_over(FolderSource(base.folder, watched_, memory))
                                             : read_over(GgufSource(gguf, watched_, memory)));

  // Ollama's layers and the base's options are in no source.
  const bool layered = !gguf.empty() && gguf != base.path;
  if (layered || !base.options.chat_template.empty()) {
    watched_.Add(base.watched_);
    charge_.Grow(base.watched_.bytes());
    if (layered && !own.Has(kGenerationFile)) conventions.defaults = base.conventions().defaults;
    if (const ChatFormat chat = ChatFormat::Open(own, {}, {}, memory);
        chat.source.empty() && chat.problem.empty()) {
      charge_.Grow(base.conventions().chat.bytes());
      conventions.chat = base.conventions().chat;
    }
  }
  conventions.Follow(base.options.requests, charge_);
  conventions.Follow(options.requests, charge_);
}

KvType ModelDescription::kv_dtype() const {
  // It is what llama.cpp keeps them in.
  return options.state_dtype.value_or(
      as_network().in_blocks && network().has_kv_cache() ? KvType::kF16 : KvTypeOf(gpu_dtype()));
}

DType ModelDescription::gpu_dtype() const {
  if (network().needs_f32()) return DType::kF32;  // A recurrent model's errors would add up.
  // Blocks do not say what they were quantized from, and some models' activations overflow f16.
  return as_network().in_blocks ? DType::kBF16 : matrix_dtype();
}

NetworkModel& ModelDescription::ReadNetwork(ModelSource& source, const OllamaModel* layers,
                                            MemoryManager& memory) {
  RefuseOption(options.max_batch > 1, "max_batch",
               "it is for exported programs; this model's requests are always batched");
  auto& model = content_.emplace<NetworkModel>();
  const JsonValue config = source.ReadJson(kConfigFile);
  // A language model generates unless its folder says otherwise, so what a cache does not know changes
  // nothing.
  model.network = DescribeNetwork(config, SentencePooling::IsPooled(source.ReadJsonIfThere(kModulesFile)));
  const Network& network = model.network;
  charge_.Grow(std::ssize(network.weights) * kBytesPerWeight);
  if (context() > network.context)
    FailArgument("option 'max_context': {} is past the model's own context of {} tokens", context(),
                 network.context);
  RefuseOption(!network.has_kv_cache() && options.state_dtype.value_or(KvType::kF32) != KvType::kF32,
               "state_dtype", "the state of a recurrent model is always f32");
  model.conventions = Conventions::Read({source, nullptr, config, network, context()}, charge_, memory);
  if (layers != nullptr) FollowOllamaLayers(*layers, network, options, model.conventions, charge_);
  if (network.generates()) {
    FollowTemplateOption(options.chat_template, source, folder, model.conventions.chat, watched_, charge_);
    model.conventions.chat.ChooseDialects();
    model.conventions.Follow(options.requests, charge_);
  }
  return model;
}

void ModelDescription::ReadWeights(NetworkModel& model, Checkpoint read) {
  Checkpoint& checkpoint = model.checkpoint.emplace(std::move(read));
  SplitFusedTensors(model.network.fusions, checkpoint);
  files = checkpoint.files;
  reading_bytes = checkpoint.charge.bytes() + checkpoint.parsing_bytes;
  model.stored = BindWeights(model.network, checkpoint);
  PlanConversion(model);
  MeasureExperts(model);
}

void ModelDescription::MeasureExperts(NetworkModel& model) {
  for (const Layer& layer : model.network.layers) {
    const ExpertsSpec* spec = layer.experts();
    if (spec == nullptr) continue;
    model.experts = spec->count;
    model.expert_sizes.Cover(
        {model.served[spec->up.weight]->AsStack(), model.served[spec->down.weight]->AsStack(), spec->count});
    charge_.Grow(spec->count * kBytesPerExpert);
  }
}

int64_t ModelDescription::expert_held_bytes() const {
  const NetworkModel& model = as_network();
  return model.experts == 0 ? 0 : HostExperts::HeldBytes(model.expert_sizes, model.experts);
}

void ModelDescription::PlanConversion(NetworkModel& model) {
  const Network& network = model.network;
  model.served = model.stored;
  std::vector<LinearSpec> linears = network.LayerLinears();
  for (const Layer& layer : network.layers) {
    if (const ExpertsSpec* spec = layer.experts()) linears.insert(linears.end(), {spec->up, spec->down});
  }
  const Conversion::Request request{.dtype = options.dtype,
                                    .quantize = options.quantize,
                                    .linears = std::move(linears),
                                    .head = network.head,
                                    .quantize_head = HeadQuantizationOf(network)};
  model.conversion.emplace(network.weights, request, model.served);
  if (model.conversion->empty()) model.conversion.reset();
  if (model.conversion) charge_.Grow(CeilDiv(model.conversion->file_bytes(), kPageBytes) * kBytesPerPage);
  const StoredTensor& typical = *model.served[network.typical_matrix()];
  model.dtype = typical.dtype.value_or(DType::kF32);
  const Encoding& main = options.quantize == Quantization::kNone
                             ? MainEncoding(model.served, *typical.encoding)
                             : Encoding::Of(options.quantize);
  model.in_blocks = main.blocks() != nullptr;
  dtype_name = main.name;
  // A table that is tied to the head counts as the head, which comes later.
  std::map<const StoredTensor*, int64_t> bytes;
  for (size_t i = 0; i < model.stored.size(); ++i) {
    bytes[model.stored[i]] = model.served[i]->bytes;
    if (network.weights[i].multiplied() && model.served[i]->encoding != &Encoding::Of(model.dtype))
      model.expanded_weights =
          std::clamp(ElementCount(model.stored[i]->shape), model.expanded_weights, kExpandedWeights);
  }
  for (const auto& [tensor, size] : bytes) {
    parameters += ElementCount(tensor->shape);
    weight_bytes += size;
    for (const Matrix::Range& range : tensor->pieces)
      charge_.Grow(kBytesPerRange + std::ssize(range.planes) * kBytesPerPlane);
  }
}

void ModelDescription::AttachDerived(const std::shared_ptr<const File>& file) {
  std::get<NetworkModel>(content_).conversion->Attach(file);
  files.push_back(file);
  watched_.Add(*file);
}

void ModelDescription::ReadAdapter(FolderSource& source, MemoryManager& memory) {
  constexpr std::string_view kOfBase = "an adapter runs as its base does; set it there";
  RefuseOption(options.device.wants_gpu(), "device", kOfBase);
  RefuseOption(options.dtype.has_value(), "dtype", kOfBase);
  RefuseOption(options.quantize != Quantization::kNone, "quantize", kOfBase);
  RefuseOption(options.max_context.has_value(), "max_context", kOfBase);
  RefuseOption(options.state_dtype.has_value(), "state_dtype", kOfBase);
  RefuseOption(options.max_batch > 1, "max_batch", kOfBase);
  RefuseOption(options.draft != DraftKind::kAuto, "draft", kOfBase);
  if (!source.Has(kAdapterWeightsFile) && IdentifyFile(folder / kPickledAdapterFile))
    FailFile("{} is a pickle, which is not read: save the adapter as safetensors",
             (folder / kPickledAdapterFile).native());
  source.RequireNoDoubt(kAdapterWeightsFile);

  const Checkpoint tensors = Checkpoint::OpenFile(folder / kAdapterWeightsFile, memory);
  content_ =
      AdapterModel{.adapter = Adapter::Read(JsonValue::Read(folder / kAdapterConfigFile, memory), tensors)};
  charge_.Grow(adapter()->bytes() + std::ssize(adapter()->modules) * kBytesPerEntry);
  files = tensors.files;
  for (const auto& [name, tensor] : tensors.tensors) {
    parameters += ElementCount(tensor.shape);
    weight_bytes += tensor.bytes;
  }
  dtype_name = NameOf(adapter()->modules[0].down.dtype);
}

void ModelDescription::ReadProgram(const Path& file, MemoryManager& memory) {
  RefuseOption(options.quantize != Quantization::kNone, "quantize", "a program runs as it was exported");
  RefuseOption(options.max_context.has_value(), "max_context", "a program has no context");
  RefuseOption(options.state_dtype.has_value(), "state_dtype", "a program keeps no state");
  watched_.Watch(file);
  if (file.extension() == ".pt") {
    ReadScript(file, memory);
  } else {
    ReadExported(file, memory);
  }
}

void ModelDescription::ReadExported(const Path& file, MemoryManager& memory) {
  auto& model = content_.emplace<ExportedModel>(Program::Read(file, memory));
  const Program& program = model.program;
  files = {program.file};
  reading_bytes = program.reading_bytes;
  std::map<ElementType, int64_t> by_type = {{ElementType::kF32, 0}};
  for (const ProgramWeight* weight : DistinctWeights(program)) {
    if (weight->parameter) parameters += ElementCount(weight->sizes);
    by_type[weight->type] += weight->bytes();
  }
  for (const ProgramStorage& storage : program.storages) weight_bytes += storage.bytes;
  dtype_name =
      TraitsOf(std::ranges::max_element(by_type, {}, [](const auto& entry) { return entry.second; })->first)
          .name;
  for (const WeightReading& use : program.uses)
    charge_.Grow(kBytesPerWeight + 8 * CeilDiv(use.bytes(), kPageBytes));
  charge_.Grow(std::ssize(program.storages) * kBytesPerEntry);
  if (options.max_batch > 1) model.batch_symbol = BatchSymbol(program);
}

void ModelDescription::ReadScript(const Path& file, MemoryManager& memory) {
  constexpr std::string_view kWhole =
      "TorchScript is held whole, on the CPU; export the model with torch.export";
  RefuseOption(options.offload > 0, "offload", kWhole);
  RefuseOption(!options.resident.empty(), "resident", kWhole);
  RefuseOption(options.device.wants_gpu(), "device", kWhole);
  RefuseOption(options.max_batch > 1, "max_batch",
               "TorchScript has no shapes to batch by; export the model with torch.export");
  options.device = DeviceChoice::Parse("cpu");
  const auto& script = content_.emplace<ScriptArchive>(ScriptArchive::Open(file, memory));
  files = {script.file};
  weight_bytes = script.tensor_bytes;
}

void ModelDescription::DropCheckpoint() {
  auto* model = std::get_if<NetworkModel>(&content_);
  if (model == nullptr) return;
  model->stored = model->served = {};
  model->conversion.reset();
  model->checkpoint.reset();
}

// Nothing after the head evens out its errors, so it never has 4 bits.
Quantization HeadQuantizationOf(const Network& network) {
  return network.generates() && network.quantizes_head ? Quantization::kInt8 : Quantization::kNone;
}

int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor) {
  if (spec.widened()) return RoundUp(ElementCount(spec.shape) * 4, 64);
  if (spec.use == WeightUse::kExperts || tensor.encoding->planar()) return 0;
  return tensor.bytes < kLargestCopy ? RoundUp(tensor.bytes, 64) : 0;
}

std::vector<const ProgramWeight*> DistinctWeights(const Program& program) {
  std::set<std::tuple<int32_t, int64_t, int64_t>> seen;
  std::vector<const ProgramWeight*> distinct;
  for (const ProgramWeight& weight : program.weights) {
    if (seen.emplace(weight.storage, weight.storage_offset, weight.bytes()).second)
      distinct.push_back(&weight);
  }
  return distinct;
}

}  // namespace ballast
