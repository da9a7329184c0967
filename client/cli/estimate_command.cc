#include <CLI/ExtraValidators.hpp>

#include <iostream>

#include "client/cli/commands.h"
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

using Table = std::vector<std::vector<std::string>>;

struct EstimateOptions {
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

std::string Count(int64_t count) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

void PrintAfterGap(const Table& rows, size_t first_number) {
  std::cout << '\n';
  PrintTable(rows, first_number);
}

// Unless `every` one is wanted, a run of layers of one size shares a row.
void PrintLayers(const v1::EstimateResponse& estimate, bool every) {
  Table rows = {{"LAYER", "PARAMETERS", "BYTES"}};
  const auto& layers = estimate.layers();
  const auto stem = [](const std::string& name) {
    return name.substr(0, name.find_last_not_of("0123456789") + 1);
  };
  for (int first = 0, end = 0; first < layers.size(); first = end) {
    const v1::WeightGroup& layer = layers[end++];
    while (!every && end < layers.size() && layers[end].bytes() == layer.bytes() &&
           stem(layers[end].name()) == stem(layer.name()))
      ++end;
    const std::string last = layers[end - 1].name().substr(stem(layer.name()).size());
    rows.push_back({end - first == 1 ? layer.name() : Format("{} to {}, each", layer.name(), last),
                    Count(layer.parameters()), FormatBytes(layer.bytes())});
  }
  for (const v1::WeightGroup& type : estimate.dtypes())
    rows.push_back({"all " + type.name(), Count(type.parameters()), FormatBytes(type.bytes())});
  PrintAfterGap(rows, 1);
}

void PrintServing(const v1::EstimateResponse& estimate) {
  Table rows = {{Format("SERVING a batch of {}{}", estimate.batch(),
                        estimate.seq_len() > 0 ? Format(", {} long", estimate.seq_len()) : ""),
                 "BYTES"},
                {"runtime", FormatBytes(estimate.runtime_bytes())},
                {"activations", FormatBytes(estimate.activation_bytes())},
                {"state", FormatBytes(estimate.state_bytes())},
                {"smallest --memory that runs it", FormatBytes(estimate.min_budget_bytes())}};
  const v1::PlacementEstimate& place = estimate.placement();
  if (place.vram_bytes() > 0) {
    rows.push_back({"smallest --vram that runs it", FormatBytes(estimate.min_vram_bytes())});
    rows.push_back({"smallest --vram that keeps it resident", FormatBytes(estimate.resident_vram_bytes())});
  } else {
    rows.push_back(
        {"smallest --memory that keeps it resident", FormatBytes(estimate.resident_budget_bytes())});
  }
  PrintAfterGap(rows, 1);
}

void PrintAlternatives(const v1::EstimateResponse& estimate) {
  Table formats = {{"FORMAT", "WEIGHTS", "SAVING"}};
  for (const v1::FormatEstimate& row : estimate.formats())
    formats.push_back({row.format(), FormatBytes(row.weight_bytes()), Format("{:.0f}%", 100 * row.saving())});
  PrintAfterGap(formats, 1);
  Table training = {{"TRAINING", "TRAINABLE", "WEIGHTS", "GRADIENTS", "ADAMW", "ACTIVATIONS", "TOTAL"}};
  for (const v1::TrainingEstimate& row : estimate.training()) {
    training.push_back(
        {Format("{}{}",
                row.method() == "lora" ? Format("LoRA of rank {}", estimate.lora_rank()) : row.method(),
                row.checkpointing() ? ", checkpointed" : ""),
         Count(row.trainable_parameters()), FormatBytes(row.weight_bytes()),
         FormatBytes(row.gradient_bytes()), FormatBytes(row.optimizer_bytes()),
         FormatBytes(row.activation_bytes()), FormatBytes(row.total_bytes())});
  }
  PrintAfterGap(training, 1);
  if (!estimate.has_tuning()) return;
  const v1::TuningEstimate& tuning = estimate.tuning();
  Table budgets = {
      {"BALLAST TUNE", "A SAMPLE AT A TIME", "WHOLE BATCH, RESIDENT"},
      {"--memory", FormatBytes(tuning.min_budget_bytes()), FormatBytes(tuning.resident_budget_bytes())}};
  if (tuning.min_vram_bytes() > 0)
    budgets.push_back(
        {"--vram", FormatBytes(tuning.min_vram_bytes()), FormatBytes(tuning.resident_vram_bytes())});
  PrintAfterGap(budgets, 1);
}

void PrintPlacement(const v1::PlacementEstimate& place) {
  const std::string budgets =
      Format("--memory {}{}", FormatBytes(place.memory_bytes()),
             place.vram_bytes() > 0 ? " --vram " + FormatBytes(place.vram_bytes()) : "");
  Table rows = {{"AT " + budgets, "WEIGHTS", "STATE"}};
  if (place.vram_bytes() > 0)
    rows.push_back(
        {"on the GPU", FormatBytes(place.gpu_weight_bytes()), FormatBytes(place.gpu_state_bytes())});
  rows.push_back({"in RAM", FormatBytes(place.ram_weight_bytes()), FormatBytes(place.ram_state_bytes())});
  rows.push_back(
      {"from disk", FormatBytes(place.disk_weight_bytes()), FormatBytes(place.disk_state_bytes())});
  if (place.runs()) {
    PrintAfterGap(rows, 1);
    std::cout << Format("{} streams for each token or run, and the disk needs {}.\n",
                        FormatBytes(place.streamed_bytes_per_token()), FormatBytes(place.disk_bytes()));
  }
  std::cout << Format("\nAt {}: {}\n", budgets, place.verdict());
  for (const std::string& warning : place.warnings()) std::cout << "Warning: " << warning << '\n';
}

std::vector<std::string> PagingRow(const std::string& name, const v1::ExpertPagingEstimate& paging) {
  return {name,
          FormatBytes(paging.budget_bytes()),
          Format("{:.0f}%", 100 * paging.resident_share()),
          Format("{:.0f}%", 100 * paging.hit_rate()),
          FormatBytes(paging.read_bytes_per_token()),
          paging.has_max_tokens_per_second() ? Format("{:.1f}", paging.max_tokens_per_second()) : "-"};
}

void PrintMixture(const v1::MixtureEstimate& mixture, const char* budget) {
  PrintAfterGap({{Format("MIXTURE with {} active parameters", Count(mixture.active_parameters())), "BYTES"},
                 {"dense weights", FormatBytes(mixture.dense_bytes())},
                 {Format("{} experts", Count(mixture.experts())), FormatBytes(mixture.expert_bytes())},
                 {Format("the {} that a token uses", Count(mixture.experts_per_token())),
                  FormatBytes(mixture.expert_bytes_per_token())},
                 {Format("smallest {} that keeps the dense weights", budget),
                  FormatBytes(mixture.dense_budget_bytes())}},
                1);
  Table rows = {{"EXPERTS", budget, "RESIDENT", "HIT RATE", "READ FOR A TOKEN", "TOKENS/S AT MOST"}};
  for (const v1::ExpertPagingEstimate& paging : mixture.alternatives()) rows.push_back(PagingRow("", paging));
  if (mixture.has_paging()) rows.push_back(PagingRow("as asked", mixture.paging()));
  PrintAfterGap(rows, 1);
  std::cout << Format("{}\nThe speed is what reading alone allows, at {}/s; --read-rate sets that.\n",
                      mixture.hit_rate_source(), FormatBytes(mixture.read_bytes_per_second()));
}

void Print(const v1::EstimateResponse& estimate, bool layers) {
  std::cout << Format("{}: {} parameters ({} trainable, {} frozen) in {}\n", estimate.architecture(),
                      Count(estimate.parameters()), Count(estimate.trainable_parameters()),
                      Count(estimate.frozen_parameters()), FormatBytes(estimate.weight_bytes()));
  PrintLayers(estimate, layers);
  PrintAlternatives(estimate);
  PrintServing(estimate);
  if (estimate.has_mixture())
    PrintMixture(estimate.mixture(), estimate.placement().vram_bytes() > 0 ? "--vram" : "--memory");
  PrintPlacement(estimate.placement());
}

v1::EstimateResponse EstimateAt(const Path& path, const EstimateOptions& options) {
  const int threads = options.threads > 0 ? options.threads : ReadCpuCount();
  const Deployment daemon{.threads = threads,
                          .bf16 = options.matmul == "auto" ? BestBf16Products() : Bf16Products::kWidened,
                          .runtime_bytes = ExpectedRuntimeBytes(threads, false),
                          .torch_bytes = TorchBytes(),
                          .memory = ParseBytes("85%", ReadMemoryCapacity().bytes),
                          .disk = ParseBytes(options.disk)};
  MemoryManager memory(ReadMemoryCapacity().bytes);
  return Estimate(ModelDescription(ResolveOneModel(path).path, SettingsOf(options.request.options()), memory),
                  options.request, daemon, FreeMemory());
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

v1::EstimateResponse EstimateHere(const EstimateOptions& options) {
  const std::string& name = options.request.model();
  if (const std::optional<Path> path = FindOnThisMachine(name)) return EstimateAt(*path, options);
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
    return EstimateAt(cached->folder.path, options);
  }
  v1::EstimateResponse estimate;
  outline->Read([&](const Path& path) { estimate = EstimateAt(path, options); });
  return estimate;
}

}  // namespace

void PrintVerified(const v1::VerifyModelResponse& reply) {
  const v1::EstimateResponse& estimate = reply.estimate();
  std::cout << Format("verified a batch of {}{} in {:.2f} s\n", estimate.batch(),
                      estimate.seq_len() > 0 ? Format(", {} long,", estimate.seq_len()) : "",
                      reply.seconds());
  PrintTable(
      {{"measured peak of the daemon", FormatBytes(reply.measured_peak_bytes())},
       {"estimated, with this model alone and resident", FormatBytes(estimate.resident_budget_bytes())},
       {"smallest budget that runs it", FormatBytes(estimate.min_budget_bytes())},
       {"budget", FormatBytes(estimate.placement().memory_bytes())}},
      1);
}

void AddEstimateCommand(CLI::App& app, const GlobalOptions& global) {
  const auto options = std::make_shared<EstimateOptions>();
  CLI::App* command =
      app.add_subcommand("estimate", "Say what a model needs, and whether it fits; needs no daemon");
  command
      ->add_option("PATH", *options->request.mutable_model(),
                   "A folder, a .gguf or .pt2 file, a model of Ollama's, or org/name[:TAG] on the hub")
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
    const v1::EstimateResponse estimate =
        options->daemon ? global.Connect().Estimate(options->request) : EstimateHere(*options);
    if (global.json) {
      PrintJson(estimate);
    } else {
      Print(estimate, options->layers);
    }
  });
}

}  // namespace ballast
