#include <CLI/ExtraValidators.hpp>

#include <memory>

#include "client/cli/commands.h"
#include "client/cli/estimate_view.h"
#include "client/cli/output.h"
#include "client/hub/hub_gguf.h"
#include "client/hub/outline.h"
#include "core/base/units.h"
#include "core/estimate/model_needs.h"
#include "core/estimate/tables/estimate.h"
#include "core/estimate/torch_bytes.h"
#include "core/formats/model_folder.h"
#include "core/formats/ollama_store.h"
#include "core/kernels/instruction_sets.h"
#include "core/os/process.h"
#include "core/os/system_limits.h"

namespace ballast {
namespace {

struct EstimateOptions {
  std::vector<std::string> names;
  v1::EstimateRequest request;
  std::string memory;
  std::string vram;
  std::string read_rate;
  std::string disk = "10GiB";
  std::string revision = "main";
  std::string matmul = "auto";
  int threads = 0;
  bool daemon = false;
  bool layers = false;
};

Deployment DeploymentHere(const EstimateOptions& options) {
  const int threads = options.threads > 0 ? options.threads : ReadCpuCount();
  return {.threads = threads,
          .bf16 = options.matmul == "auto" ? BestBf16Products() : Bf16Products::kWidened,
          .runtime_bytes = ExpectedRuntimeBytes(threads, false),
          .torch_bytes = TorchBytes(),
          .memory = ParseBytes("85%", ReadMemoryCapacity().bytes),
          .disk = ParseBytes(options.disk)};
}

// Where Ollama keeps its models for a user, and as the system's service.
std::vector<Path> OllamaStores() {
  if (const std::optional<std::string> store = Environment("OLLAMA_MODELS")) return {*store};
  return {Path(Environment("HOME").value_or("/")) / ".ollama/models", "/usr/share/ollama/.ollama/models"};
}

// A path, a folder's path with a tag after it, or a model of Ollama's.
std::optional<Path> FindOnThisMachine(const std::string& name) {
  if (IdentifyFile(name)) return name;
  if (const Path folder = TaggedName::Parse(name).repository;
      name.starts_with(folder.native()) && IdentifyFile(folder)) {
    const std::vector<Path> roots = {std::filesystem::absolute(folder).parent_path()};
    const std::string tagged = Path(name).filename();
    if (const std::optional<FoundModel> found = FindModel(roots, tagged)) return found->folder.path;
    FailNotServed(roots, tagged);
  }
  for (const Path& store : OllamaStores()) {
    if (std::optional<Path> manifest = FindOllamaModel(store, name)) return manifest;
  }
  return std::nullopt;
}

std::unique_ptr<ModelDescription> DescribeNamed(const std::string& name, const EstimateOptions& options,
                                                MemoryManager& memory) {
  const auto describe = [&](const Path& path) {
    return std::make_unique<ModelDescription>(ResolveOneModel(path).path,
                                              SettingsOf(options.request.options()), memory);
  };
  if (const std::optional<Path> path = FindOnThisMachine(name)) return describe(*path);
  const TaggedName tagged = TaggedName::Parse(name);
  if (std::ranges::count(tagged.repository, '/') > 1 || name.starts_with('.') || name.starts_with('/') ||
      name.ends_with(".pt2") || IsGgufName(tagged.repository))
    Fail(ErrorCode::kNotFound, "there is no file or folder {}", Quoted(name));

  const Hub hub = Hub::FromEnvironment();
  std::optional<Outline> outline;
  try {
    outline.emplace(hub, tagged, hub.Resolve(ParseHubName(name).repository, options.revision));
  } catch (const Error& error) {
    const std::optional<FoundModel> cached = FindModel({hub.cache}, name);
    if (error.code() != ErrorCode::kUnavailable || !cached || options.revision != "main")
      Fail(error.code(), "{} is no file or folder here, and {}", Quoted(name), error.what());
    return describe(cached->folder.path);
  }
  std::unique_ptr<ModelDescription> description;
  outline->Read([&](const Path& path) { description = describe(path); });
  return description;
}

v1::EstimateResponse EstimateHere(const EstimateOptions& options) {
  MemoryManager memory(ReadMemoryCapacity().bytes);
  return Estimate(*DescribeNamed(options.request.model(), options, memory), options.request,
                  DeploymentHere(options), FreeMemory());
}

void PrintSharedEstimate(const std::vector<std::string>& names, const EstimateOptions& options, bool json) {
  if (options.daemon || options.layers || options.request.vram_bytes() > 0)
    FailArgument("--daemon, --layers and --vram take one model at a time");
  const Deployment daemon = DeploymentHere(options);
  MemoryManager memory(ReadMemoryCapacity().bytes);
  std::vector<std::unique_ptr<ModelDescription>> descriptions;
  std::vector<v1::EstimateResponse> alone;
  std::vector<SharingModel> models;
  for (const std::string& name : names) {
    try {
      const ModelDescription& model = *descriptions.emplace_back(DescribeNamed(name, options, memory));
      // One workload is given for them all, so each takes as much of it as it can.
      v1::EstimateRequest request = options.request;
      if (request.has_seq_len() && model.kind() != ModelKind::kProgram)
        request.set_seq_len(std::min(request.seq_len(), model.context()));
      if (model.kind() != ModelKind::kGenerator) request.clear_constrained();
      alone.push_back(Estimate(model, request, daemon, FreeMemory()));
      models.push_back({&model, WorkloadOf(request)});
    } catch (const Error& error) {
      Fail(error.code(), "{}: {}", name, error.what());
    }
  }
  PrintSharing(names, alone, BudgetsToShare(models, daemon), json);
}

}  // namespace

void AddEstimateCommand(CLI::App& app, const GlobalOptions& global) {
  const auto options = std::make_shared<EstimateOptions>();
  CLI::App* command =
      app.add_subcommand("estimate", "Say what a model needs, and whether it fits; needs no daemon");
  command
      ->add_option("PATH", options->names,
                   "A folder, a .gguf or .pt2 file, a model of Ollama's, or org/name[:TAG] on the hub. "
                   "Several share the budget")
      ->required();
  const auto number = [&](const char* flag, void (v1::EstimateRequest::*set)(int64_t), const char* help) {
    command->add_option_function<int64_t>(
        flag, [options, set](int64_t value) { (options->request.*set)(value); }, help);
  };
  number("--batch", &v1::EstimateRequest::set_batch, "Sequences at once, or a program's first dimension");
  number("--seq-len", &v1::EstimateRequest::set_seq_len,
         "Tokens in each, or a program's other dynamic dimensions");
  command->add_flag_callback(
      "--constrained", [options] { options->request.set_constrained(true); },
      "With a schema, a pattern or a forced tool call");
  number("--lora-rank", &v1::EstimateRequest::set_lora_rank, "For the LoRA figures. Default: 16");
  command->add_option("--memory", options->memory, "The budget to judge. Default: the daemon's")
      ->option_text("SIZE");
  command->add_option("--vram", options->vram, "Run it on a GPU with this budget")->option_text("SIZE");
  AddModelOption(*command, "dtype", "As if loaded with it: f32, f16 or bf16",
                 *options->request.mutable_options());
  AddModelOption(*command, "quantize", "As if loaded with it: int8 or int4",
                 *options->request.mutable_options());
  AddModelOption(*command, "state-dtype", "As if loaded with it: f32, f16, bf16 or int8",
                 *options->request.mutable_options());
  command->add_option_function<double>(
      "--hit-rate", [options](double rate) { options->request.set_hit_rate(rate); },
      "Of a mixture's experts at that budget, from 0 to 1. Default: predicted");
  command->add_option("--read-rate", options->read_rate, "Of a mixture's experts, in a second. Default: 2GiB")
      ->option_text("SIZE");
  command->add_flag("--layers", options->layers, "A row for every layer");
  command
      ->add_flag("--daemon", options->daemon,
                 "PATH is a model's name: ask the daemon, which has measured its runtime")
      ->excludes(command->add_option("--threads", options->threads, "The daemon's. Default: this machine's")
                     ->check(CLI::Range(1, 1024)))
      ->excludes(command->add_option("--matmul", options->matmul, "The daemon's. Default: auto, for this CPU")
                     ->check(CLI::IsMember({"auto", "highway"})))
      ->excludes(command->add_option("--disk", options->disk, "The daemon's quota. Default: 10GiB")
                     ->option_text("SIZE"))
      ->excludes(
          command->add_option("--revision", options->revision, "On the hub: a branch, a tag or a commit"));
  command->callback([&global, options] {
    if (!options->memory.empty())
      options->request.set_memory_bytes(ParseBytes(options->memory, ReadMemoryCapacity().bytes));
    if (!options->vram.empty()) options->request.set_vram_bytes(ParseBytes(options->vram));
    if (!options->read_rate.empty())
      options->request.set_read_bytes_per_second(ParseBytes(options->read_rate));
    if (options->names.size() > 1) {
      PrintSharedEstimate(options->names, *options, global.json);
      return;
    }
    options->request.set_model(options->names[0]);
    const v1::EstimateResponse estimate =
        options->daemon ? global.Connect().Estimate(options->request) : EstimateHere(*options);
    if (global.json) {
      PrintJson(estimate);
    } else {
      PrintEstimate(estimate, options->layers);
    }
  });
}

}  // namespace ballast
