#include "core/catalog/adapter.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/base/error.h"
#include "core/base/log.h"
#include "core/base/units.h"
#include "core/catalog/spellings.h"
#include "core/text/pattern.h"

namespace ballast {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";

void RefuseUnimplemented(const JsonValue& config) {
  config["peft_type"].OneOf(std::array<std::string_view, 1>{"LORA"});
  // Each with the value at which it changes nothing.
  constexpr auto kFeatures =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"use_dora", "false"},
                                                                    {"bias", R"("none")"},
                                                                    {"lora_bias", "false"},
                                                                    {"modules_to_save", "[]"},
                                                                    {"layer_replication", "[]"},
                                                                    {"trainable_token_indices", "[]"},
                                                                    {"target_parameters", "[]"},
                                                                    {"alora_invocation_tokens", "[]"},
                                                                    {"use_qalora", "false"},
                                                                    {"use_bdlora", "false"},
                                                                    {"arrow_config", "null"},
                                                                    {"megatron_config", "{}"}});
  for (const auto& [name, neutral] : kFeatures) config[name].RefuseUnless(neutral);
  // PEFT names each new variant of LoRA in one of these two ways.
  constexpr auto kHarmless = std::to_array<std::string_view>(
      {"use_rslora", "loftq_config", "eva_config", "corda_config", "lora_ga_config", "runtime_config"});
  for (const auto& [name, value] : config.Members()) {
    if (std::ranges::count(kHarmless, name) > 0) continue;
    if (name.starts_with("use_")) value.RefuseUnless("false");
    if (name.ends_with("_config")) value.RefuseUnless("{}");
  }
  const JsonValue start = config["init_lora_weights"];
  for (const std::string_view method : {"pissa", "olora", "corda", "loftq", "lora_ga"}) {
    if (start.is_string() && Lowercase(start.String()).starts_with(method))
      start.Refuse(
          "which changes the base's weights, and is not supported; have PEFT save it as a plain LoRA");
  }
}

// A setting with exceptions: the first whose key, a regular expression, ends a module's name.
class PerModule {
 public:
  PerModule(double usual, const JsonValue& exceptions) : usual_(usual) {
    if (!exceptions.present()) return;
    for (const auto& [key, value] : exceptions.Members()) {
      try {
        exceptions_.emplace_back(Pattern(Format(R"(^(.*\.)?({})$)", key)), value.Number());
      } catch (const Error& error) {
        value.Refuse(Format("but it is not a number under a regular expression: {}", error.what()));
      }
    }
  }

  double Of(std::string_view module) const {
    const auto found = std::ranges::find_if(
        exceptions_, [&](const auto& entry) { return entry.first.Find(module, 0).has_value(); });
    return found == exceptions_.end() ? usual_ : found->second;
  }

 private:
  double usual_;
  std::vector<std::pair<Pattern, double>> exceptions_;
};

AdapterModule::Factor FactorOf(const Checkpoint& checkpoint, std::string_view module, bool up) {
  const std::string& file = checkpoint.files[0]->path().native();
  const std::string name = FactorName(module, up);
  const auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end()) FailFile("{}: tensor {} is missing", file, Quoted(name));
  const StoredTensor& tensor = found->second;
  if (!tensor.dtype || tensor.shape.size() != 2 || tensor.bytes == 0) {
    FailFile("{}: tensor {} is {} of shape {}, but a matrix of F32, F16 or BF16 is expected", file,
             Quoted(name), Quoted(tensor.dtype_name), FormatShape(tensor.shape));
  }
  return {tensor.offset, *tensor.dtype, tensor.shape[0], tensor.shape[1]};
}

void CheckContent(const Checkpoint& checkpoint) {
  const auto checksum = checkpoint.metadata.find(std::string(kAdapterChecksumKey));
  if (checksum == checkpoint.metadata.end()) return;
  const File& file = *checkpoint.files[0];
  int64_t begin = file.size();
  for (const auto& [name, tensor] : checkpoint.tensors) begin = std::min(begin, tensor.offset);
  if (file.Checksum(begin, file.size() - begin).Hex() != checksum->second)
    FailFile("{} is damaged: its weights do not match their checksum", file.path().native());
}

// People edit lora_alpha to weaken or strengthen an adapter, so another value is no error.
void WarnOfOtherAlpha(double alpha, const Checkpoint& checkpoint) {
  const auto tuned = checkpoint.metadata.find(std::string(kAdapterAlphaKey));
  if (tuned == checkpoint.metadata.end() || tuned->second == Format("{}", alpha)) return;
  Log(LogLevel::kWarning, "{} gives a lora_alpha of {}, which is used, but the adapter was tuned with {}",
      (checkpoint.files[0]->path().parent_path() / kAdapterConfigFile).native(), alpha,
      Quoted(tuned->second));
}

// The first number in a name.
int64_t LayerOf(std::string_view module) {
  const std::string_view rest = module.substr(std::min(module.find_first_of("0123456789"), module.size()));
  return ParseInteger(rest.substr(0, rest.find('.'))).value_or(0);
}

// PEFT takes a regular expression for a whole name, or a list of the names' last parts.
bool Selects(const JsonValue& selection, const std::string& module) {
  if (!selection.is_string()) {
    return std::ranges::any_of(selection.AsList(), [&](const JsonValue& ending) {
      return module == ending.String() || module.ends_with("." + ending.String());
    });
  }
  try {
    return Pattern(Format("^({})$", selection.String())).Find(module, 0).has_value();
  } catch (const Error& error) {
    selection.Refuse(Format("but it is not a regular expression: {}", error.what()));
  }
}

// PEFT passes over the tensors of a module that the configuration leaves out.
void RequireTargeted(const JsonValue& config, const std::string& module, std::string_view file) {
  const std::string problem =
      Format("which leaves out module {}, though it has weights in {}", Quoted(module), file);
  const JsonValue targets = config["target_modules"];
  const bool all = !targets.present() || (targets.is_string() && Lowercase(targets.String()) == "all-linear");
  if (!all && !Selects(targets, module)) targets.Refuse(problem);
  if (Selects(config["exclude_modules"], module)) config["exclude_modules"].Refuse(problem);

  const std::vector<JsonValue> layers = config["layers_to_transform"].AsList();
  const auto is_its_layer = [&](const JsonValue& layer) {
    return layer.Int(0, kSaturated) == LayerOf(module);
  };
  const auto is_its_name = [&](const JsonValue& target) { return target.String() == module; };
  if (!layers.empty() && std::ranges::none_of(layers, is_its_layer) &&
      std::ranges::none_of(targets.AsList(), is_its_name))
    config["layers_to_transform"].Refuse(problem);
}

}  // namespace

std::string_view ModuleName(const Network& network, const LinearSpec& linear) {
  const std::string_view weight = network.weights[linear.weight].name;
  return weight.substr(0, weight.rfind('.'));
}

std::string FactorName(std::string_view module, bool up) {
  return Format("{}{}.lora_{}.weight", kPrefix, module, up ? 'B' : 'A');
}

Adapter Adapter::Read(const JsonValue& config, const Checkpoint& checkpoint) {
  RefuseUnimplemented(config);
  CheckContent(checkpoint);
  const std::string& file = checkpoint.files[0]->path().native();
  const PerModule ranks(static_cast<double>(config["r"].IntOr(8, 1, kLargestRank)), config["rank_pattern"]);
  const double alpha = config["lora_alpha"].NumberOr(8);
  WarnOfOtherAlpha(alpha, checkpoint);
  const PerModule alphas(alpha, config["alpha_pattern"]);
  const bool stabilized = config["use_rslora"].BoolOr(false);
  Adapter adapter{.trained_on = config["base_model_name_or_path"].StringOr(""),
                  .revision = config["revision"].StringOr("")};
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const size_t end = name.rfind(".lora_");
    const std::string module = end == std::string::npos || end < kPrefix.size()
                                   ? ""
                                   : name.substr(kPrefix.size(), end - kPrefix.size());
    if (name != FactorName(module, false) && name != FactorName(module, true))
      FailFile("{}: tensor {} is not supported; only the lora_A and lora_B of the layers' linear modules are",
               file, Quoted(name));
    if (!adapter.modules.empty() && adapter.modules.back().name == module) continue;
    RequireTargeted(config, module, file);
    AdapterModule& added = adapter.modules.emplace_back(
        AdapterModule{module, FactorOf(checkpoint, module, false), FactorOf(checkpoint, module, true)});
    const double rank = ranks.Of(module);
    if (static_cast<double>(added.rank()) != rank || added.up.inputs != added.rank() ||
        added.rank() > kLargestRank) {
      FailFile("{}: module {} has ranks of {} and {}, but {} gives it {}, and the most is {}", file,
               Quoted(module), added.rank(), added.up.inputs, kAdapterConfigFile, rank, kLargestRank);
    }
    added.scale = static_cast<float>(alphas.Of(module) / (stabilized ? std::sqrt(rank) : rank));
  }
  if (adapter.modules.empty()) FailFile("{} has no tensors", file);
  std::ranges::stable_sort(adapter.modules, {},
                           [](const AdapterModule& module) { return LayerOf(module.name); });
  return adapter;
}

std::vector<int32_t> Adapter::Bind(const Network& network, std::string_view base) const {
  if (network.layers.empty())
    FailFile("the adapter's base, {}, is a program or another adapter", Quoted(base));
  std::map<std::string, LinearSpec> linears;
  for (const LinearSpec& linear : network.LayerLinears()) {
    const std::string_view name = ModuleName(network, linear);
    if (name.ends_with("dt_proj")) continue;  // transformers reads its weight directly, past any adapter.
    for (const std::string& weight : SpellingsOf(network, network.weights[linear.weight].name))
      linears.emplace(weight.substr(0, weight.rfind('.')), linear);
  }
  std::vector<int32_t> bound(network.weights.size(), -1);
  for (int32_t index = 0; const AdapterModule& module : modules) {
    const auto found = linears.find(module.name);
    // One that was tuned on a multimodal checkpoint may adapt its vision tower too, which no text passes
    // through.
    if (found == linears.end() && module.name != "lm_head" && network.Ignores(module.name + ".weight")) {
      ++index;
      continue;
    }
    if (found == linears.end() && module.name.find(".experts") != std::string::npos)
      FailFile("the adapter's module {} is an expert's, which is not supported; adapt the attention",
               Quoted(module.name));
    if (found == linears.end())
      FailFile("the adapter's module {} is no linear module of a layer of its base, {}", Quoted(module.name),
               Quoted(base));
    const LinearSpec& linear = found->second;
    if (linear.inputs != module.down.inputs || linear.outputs != module.up.outputs) {
      FailFile("the adapter's module {} takes {} to {} columns, but that of its base, {}, takes {} to {}",
               Quoted(module.name), module.down.inputs, module.up.outputs, Quoted(base), linear.inputs,
               linear.outputs);
    }
    bound[linear.weight] = index++;
  }
  return bound;
}

int64_t Adapter::bytes() const {
  size_t bytes = trained_on.size() + revision.size();
  for (const AdapterModule& module : modules)
    bytes += 512 + module.name.size();  // With its place in the pager.
  return static_cast<int64_t>(bytes);
}

}  // namespace ballast
