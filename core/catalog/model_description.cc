#include "core/catalog/model_description.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/base/units.h"
#include "core/catalog/binding.h"
#include "core/catalog/exported/program_inputs.h"
#include "core/formats/model_folder.h"
#include "core/os/mapped_file.h"
#include "core/text/tokenizer_file.h"

namespace ballast {
namespace {

// Bounds on the heap that an open model takes.
constexpr int64_t kBytesPerModel = 16 * kKiB;
constexpr int64_t kBytesPerWeight = 384;
constexpr int64_t kBytesPerEntry = 160;  // Of a weight in its store alone.
constexpr int64_t kBytesPerPage = 256;
constexpr int64_t kBytesPerSource = 768;

constexpr int64_t kLargestCopy = 64 * kKiB;

void RefuseOption(bool set, std::string_view option, std::string_view reason) {
  if (set) FailArgument("option '{}': {}", option, reason);
}

// People publish merged weights beside the adapter that went into them. Asked for such a repository,
// transformers applies the adapter to the base that it names, and not a second time to those weights.
bool NamesAnotherRepository(const Path& folder, MemoryManager& memory) {
  const std::optional<HubSnapshot> snapshot = HubSnapshot::At(folder);
  return snapshot && JsonValue::Read(folder / kAdapterConfigFile, memory)["base_model_name_or_path"].StringOr(
                         "") != snapshot->repository();
}

}  // namespace

ModelDescription::ModelDescription(const Path& path, const Settings& overrides, MemoryManager& memory)
    : charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, kBytesPerModel)) {
  std::error_code ignored;
  const bool lone = std::filesystem::is_regular_file(path, ignored);
  folder = lone ? path.parent_path() : path;
  Watch(folder / kOptionsFile);
  options = ModelOptions::Read(folder, overrides);

  const bool adapted = !lone && Watch(folder / kAdapterConfigFile);
  if (adapted && (!HasCheckpoint() || !options.base.empty() || NamesAnotherRepository(folder, memory))) {
    ReadAdapter(memory);
  } else if (const std::optional<Path> file = lone ? path : FindProgram()) {
    RefuseOption(options.quantize != Quantization::kNone, "quantize", "a program runs as it was exported");
    RefuseOption(options.max_context.has_value(), "max_context", "a program has no context");
    RefuseOption(options.state_dtype.has_value(), "state_dtype", "a program keeps no state");
    Watch(*file);
    if (file->extension() == ".pt") {
      ReadScript(*file, memory);
    } else {
      ReadProgram(*file, memory);
    }
  } else {
    RefuseOption(options.max_batch > 1, "max_batch",
                 "it is for exported programs; this model's requests are always batched");
    RequireNoDoubt(folder, kAdapterConfigFile, /*only_listed=*/true);
    ReadWhole(memory);
    if (adapted) embedded.reset(new ModelDescription(*this, memory));
  }
  NoteFiles();
  RefuseOption(!adapter && !options.base.empty(), "base",
               "it is for adapters, and this folder has no adapter_config.json");
  RefuseOption(kind == ModelKind::kProgram && options.dtype && NameOf(*options.dtype) != dtype_name, "dtype",
               "a program runs as it was exported");
}

ModelDescription::ModelDescription(const ModelDescription& whole, MemoryManager& memory)
    : folder(whole.folder),
      options{.pinned = whole.options.pinned},
      charge_(memory.Reserve(Purpose::kMetadata, Lifetime::kModel, kBytesPerModel)) {
  ReadAdapter(memory);
  adapter->Bind(whole.network, folder.native());
  NoteFiles();
}

void ModelDescription::NoteFiles() {
  for (const auto& file : files) {
    sources_.emplace_back(file->path(), file->identity());
    charge_.Grow(CeilDiv(file->size(), kPageBytes) * kBytesPerPage);
  }
  if (embedded) std::ranges::copy(embedded->sources_, std::back_inserter(sources_));
}

void ModelDescription::Adapt(const ModelDescription& base, const std::string& name, MemoryManager& memory) {
  if (base.embedded) FailFile("the adapter's base, {}, has another adapter in its folder", Quoted(name));
  adapter->Bind(base.network, name);
  base_name = name;
  base_folder = base.folder;
  has_conventions = BringsConventions(base.network);
  if (!has_conventions) return;
  Watch(base.folder / kOptionsFile);
  Watch(base.folder / "config.json");
  ReadConventions({folder, base.folder}, JsonValue::Read(base.folder / "config.json", memory), base, memory);
}

bool ModelDescription::Watch(const Path& path) {
  const auto noted = std::ranges::find(sources_, path, &Source::first);
  if (noted != sources_.end()) return noted->second.has_value();
  charge_.Grow(kBytesPerSource);
  return sources_.emplace_back(path, IdentifyFile(path)).second.has_value();
}

JsonValue ModelDescription::ReadIfThere(const Path& file, MemoryManager& memory) {
  if (!Watch(file)) return {};
  return file.filename() == "tokenizer_config.json" ? ReadTokenizerConfig(file, memory)
                                                    : JsonValue::Read(file, memory);
}

std::string ModelDescription::DoubtAbout(const Path& in, const Path& file, bool only_listed) {
  if (Watch(in / file)) return "";
  const std::optional<HubSnapshot> snapshot = HubSnapshot::At(in);
  if (!snapshot) return "";
  const HubSnapshot::Lack lack = snapshot->Explain(file);
  const bool listed = lack == HubSnapshot::Lack::kNotFetched;
  if (lack == HubSnapshot::Lack::kAbsent || (only_listed && !listed)) return "";
  Watch(snapshot->MarkerOf(file));
  Watch(snapshot->listing());
  return Format(
      "{} has not been downloaded, {}; run `ballast pull {}`", (in / file).native(),
      listed ? "though the repository has it" : "and the cache does not say whether the repository has one",
      snapshot->repository());
}

void ModelDescription::RequireNoDoubt(const Path& in, const Path& file, bool only_listed) {
  if (const std::string doubt = DoubtAbout(in, file, only_listed); !doubt.empty()) FailFile("{}", doubt);
}

bool ModelDescription::HasCheckpoint() {
  const bool described = Watch(folder / "config.json");
  const bool single = Watch(folder / "model.safetensors");
  const bool sharded = Watch(folder / "model.safetensors.index.json");
  return described && (single || sharded);
}

std::optional<Path> ModelDescription::FindProgram() {
  if (HasCheckpoint()) return std::nullopt;
  if (Watch(folder / "model.pt2")) return folder / "model.pt2";
  const std::vector<Path> archives = FindArchives(folder);
  if (archives.size() > 1)
    FailFile("{} has {} .pt2 files; name the one to serve model.pt2", folder.native(), archives.size());
  if (!archives.empty()) return archives[0];
  if (Watch(folder / "model.pt")) return folder / "model.pt";
  RequireNoDoubt(folder, "config.json");
  if (!Watch(folder / "config.json")) {
    FailFile(
        "{} is missing; a model is a folder as transformers saves it, or one with a .pt2 file or a model.pt",
        (folder / "config.json").native());
  }
  if (!IdentifyFile(folder / "pytorch_model.bin")) RequireNoDoubt(folder, "model.safetensors");
  return std::nullopt;
}

void ModelDescription::ReadWhole(MemoryManager& memory) {
  const JsonValue config = JsonValue::Read(folder / "config.json", memory);
  // A language model generates unless its folder says otherwise, so what a cache does not know changes
  // nothing.
  network =
      Network::Describe(config, SentencePooling::IsPooled(ReadIfThere(folder / "modules.json", memory)));
  kind = network.generates() ? ModelKind::kGenerator : ModelKind::kEncoder;
  charge_.Grow(std::ssize(network.weights) * kBytesPerWeight);
  if (context() > network.context)
    FailArgument("option 'max_context': {} is past the model's own context of {} tokens", context(),
                 network.context);
  RefuseOption(network.recurrent() && options.state_dtype.value_or(DType::kF32) != DType::kF32, "state_dtype",
               "the state of a recurrent model is always f32");
  ReadConventions({folder, folder}, config, *this, memory);
  ReadCheckpoint(memory);
}

void ModelDescription::ReadCheckpoint(MemoryManager& memory) {
  checkpoint = Checkpoint::Open(folder, memory);
  files = checkpoint->files;
  reading_bytes = checkpoint->charge.bytes() + checkpoint->parsing_bytes;
  stored = BindWeights(network, *checkpoint);
  Convert();
}

void ModelDescription::Convert() {
  served = stored;
  const Conversion::Request request{.dtype = options.dtype,
                                    .quantize = options.quantize,
                                    .linears = network.LayerLinears(),
                                    .head = network.head,
                                    .quantize_head = HeadQuantizationOf(network)};
  if (conversion.emplace(network.weights, request, served).empty()) conversion.reset();
  if (conversion) charge_.Grow(CeilDiv(conversion->file_bytes(), kPageBytes) * kBytesPerPage);
  const StoredTensor& typical = *served[network.typical_matrix()];
  dtype = typical.dtype.value_or(DType::kF32);
  dtype_name =
      options.quantize == Quantization::kNone ? NameOf(dtype) : WeightEncoding::Of(options.quantize).name;
  // A table that is tied to the head counts as the head, which comes later.
  std::map<const StoredTensor*, int64_t> bytes;
  for (size_t i = 0; i < stored.size(); ++i) {
    bytes[stored[i]] = served[i]->bytes;
    if (network.weights[i].use == WeightUse::kMatrix && served[i]->encoding != &WeightEncoding::Of(dtype))
      expanded_weights = std::clamp(ElementCount(stored[i]->shape), expanded_weights, kExpandedWeights);
  }
  for (const auto& [tensor, size] : bytes) {
    parameters += ElementCount(tensor->shape);
    weight_bytes += size;
  }
}

void ModelDescription::AttachDerived(const std::shared_ptr<const File>& file) {
  conversion->Attach(file);
  files.push_back(file);
  sources_.emplace_back(file->path(), file->identity());
}

void ModelDescription::ReadAdapter(MemoryManager& memory) {
  constexpr std::string_view kOfBase = "an adapter runs as its base does; set it there";
  RefuseOption(options.device.wants_gpu(), "device", kOfBase);
  RefuseOption(options.dtype.has_value(), "dtype", kOfBase);
  RefuseOption(options.quantize != Quantization::kNone, "quantize", kOfBase);
  RefuseOption(options.max_context.has_value(), "max_context", kOfBase);
  RefuseOption(options.state_dtype.has_value(), "state_dtype", kOfBase);
  RefuseOption(options.max_batch > 1, "max_batch", kOfBase);
  if (!Watch(folder / kAdapterWeightsFile) && IdentifyFile(folder / "adapter_model.bin"))
    FailFile("{} is a pickle, which is not read: save the adapter as safetensors",
             (folder / "adapter_model.bin").native());
  RequireNoDoubt(folder, kAdapterWeightsFile);
  const Checkpoint tensors = Checkpoint::OpenFile(folder / kAdapterWeightsFile, memory);
  adapter = Adapter::Read(JsonValue::Read(folder / kAdapterConfigFile, memory), tensors);
  charge_.Grow(adapter->bytes() + std::ssize(adapter->modules) * kBytesPerEntry);
  kind = ModelKind::kGenerator;
  has_conventions = false;
  files = tensors.files;
  for (const auto& [name, tensor] : tensors.tensors) {
    parameters += ElementCount(tensor.shape);
    weight_bytes += tensor.bytes;
  }
  dtype_name = NameOf(adapter->modules[0].down.dtype);
}

void ModelDescription::ReadProgram(const Path& file, MemoryManager& memory) {
  program = Program::Read(file, memory);
  files = {program->file};
  reading_bytes = program->reading_bytes;
  std::map<ElementType, int64_t> by_type = {{ElementType::kF32, 0}};
  for (const ProgramWeight* weight : DistinctWeights(*program)) {
    if (weight->parameter) parameters += ElementCount(weight->sizes);
    by_type[weight->type] += weight->bytes();
  }
  for (const ProgramStorage& storage : program->storages) weight_bytes += storage.bytes;
  dtype_name =
      TraitsOf(std::ranges::max_element(by_type, {}, [](const auto& entry) { return entry.second; })->first)
          .name;
  for (const WeightReading& use : program->uses)
    charge_.Grow(kBytesPerWeight + 8 * CeilDiv(use.bytes(), kPageBytes));
  charge_.Grow(std::ssize(program->storages) * kBytesPerEntry);
  if (options.max_batch > 1) batch_symbol = BatchSymbol(*program);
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
  script = ScriptArchive::Open(file, memory);
  files = {script->file};
  weight_bytes = script->tensor_bytes;
}

void ModelDescription::DropCheckpoint() {
  stored = served = {};
  conversion.reset();
  checkpoint.reset();
}

KvLayout ModelDescription::state_layout() const {
  return {network.kv_heads, network.head_size, options.state_dtype.value_or(gpu_dtype())};
}

StateShape ModelDescription::state_shape(bool on_gpu) const {
  const int64_t attention_bytes = on_gpu ? state_layout().gpu_block_bytes() : state_layout().block_bytes();
  return {.layers = std::ssize(network.blocks),
          .slab_bytes = network.recurrent() ? 4 * network.scan.state_floats() : attention_bytes,
          .window = network.WidestWindow(),
          .recurrent = network.recurrent()};
}

// Nothing after the head evens out its errors, so it never has 4 bits. GPT-2's last norm feeds it a few huge
// channels, and there even 8 cost over 1% of perplexity.
Quantization HeadQuantizationOf(const Network& network) {
  return network.generates() && network.family != Family::kGpt2 ? Quantization::kInt8 : Quantization::kNone;
}

int64_t CopiedBytes(const WeightSpec& spec, const StoredTensor& tensor) {
  if (spec.widened()) return RoundUp(ElementCount(spec.shape) * 4, 64);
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
