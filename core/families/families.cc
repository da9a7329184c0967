#include "core/families/families.h"

#include <algorithm>
#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/families/builder.h"
#include "core/formats/model_files.h"

namespace ballast {
namespace {

struct Ending {
  std::string_view name;
  Task task;
};

// The first of each is the default.
constexpr std::array<Ending, 3> kDecoder = {{{"ForCausalLM", Task::kGenerate},
                                             {"Model", Task::kEmbed},
                                             {"ForSequenceClassification", Task::kClassify}}};
constexpr std::array<Ending, 6> kEncoder = {{{"Model", Task::kEmbed},
                                             {"ForMaskedLM", Task::kEmbed},
                                             {"ForPreTraining", Task::kEmbed},
                                             {"ForTokenClassification", Task::kClassifyTokens},
                                             {"ForQuestionAnswering", Task::kAnswer},
                                             {"ForSequenceClassification", Task::kClassify}}};
constexpr std::array<Ending, 1> kGenerator = {{{"ForCausalLM", Task::kGenerate}}};
constexpr std::array<Ending, 3> kMultimodal = {{{"ForConditionalGeneration", Task::kGenerate},
                                                {"ForCausalLM", Task::kGenerate},
                                                {"Model", Task::kEmbed}}};
constexpr std::array<Ending, 2> kMultimodalGenerator = {
    {{"ForConditionalGeneration", Task::kGenerate}, {"ForCausalLM", Task::kGenerate}}};
constexpr std::array<Ending, 2> kLmHeadModel = {
    {{"LMHeadModel", Task::kGenerate}, {"Model", Task::kGenerate}}};

struct Family {
  std::string_view model_type;
  void (*describe)(const JsonValue&, Network&);
  std::span<const Ending> endings;
  std::vector<std::string_view> stems;
};

const std::vector<Family>& Families() {
  static const std::vector<Family> families = {
#define FAMILY(model_type, describe, endings, ...) {model_type, describe, endings, {__VA_ARGS__}},
#include "core/families/table.inc"
#undef FAMILY
  };
  return families;
}

Task ReadTask(const Family& family, const std::vector<JsonValue>& classes, bool pooled) {
  std::vector<std::string> names;
  for (const std::string_view stem : family.stems) {
    for (const Ending& ending : family.endings) names.push_back(Format("{}{}", stem, ending.name));
  }
  const std::vector<std::string_view> choices(names.begin(), names.end());
  Task task = family.endings[0].task;
  for (const JsonValue& name : classes)
    task = family.endings[name.OneOf(choices) % family.endings.size()].task;
  const bool embeds = std::ranges::count(family.endings, Task::kEmbed, &Ending::task) > 0;
  return pooled && embeds && task == Task::kGenerate ? Task::kEmbed : task;
}

// Whether a class in auto_map is one that its makers published with their checkpoints before transformers
// took the family in. transformers now runs its own code for those.
bool IsAdopted(const JsonValue& name, std::string_view model_type) {
  constexpr auto kModules = std::to_array<std::pair<std::string_view, std::string_view>>(
      {{"phi3", "modeling_phi3.Phi3"}, {"nomic_bert", "modeling_hf_nomic_bert.NomicBert"}});
  return std::ranges::any_of(kModules, [&](const auto& adopted) {
    return adopted.first == model_type && name.StringOr("").find(adopted.second) != std::string::npos;
  });
}

// The fields that transformers reads for any family.
void RefuseUnsupported(const JsonValue& config, std::string_view model_type) {
  config["add_cross_attention"].RefuseUnless("false");
  config["is_encoder_decoder"].RefuseUnless("false");
  config["pruned_heads"].RefuseUnless("{}");
  config["configuration_files"].RefuseUnless("[]");
  config["attention_chunk_size"].RefuseUnless("null");
  if (!model_type.starts_with("gemma4")) {
    config["per_layer_config"].RefuseUnless("{}");
    config["num_kv_shared_layers"].RefuseUnless("0");
  }
  if (const JsonValue weights = config["transformers_weights"]; weights.present())
    weights.OneOf(std::array<std::string_view, 2>{kWeightsFile, kWeightIndexFile});
  for (const std::string_view own_code :
       {"AutoModel", "AutoModelForCausalLM", "AutoModelForSequenceClassification",
        "AutoModelForTokenClassification", "AutoModelForQuestionAnswering"}) {
    const JsonValue name = config["auto_map"][own_code];
    if (!IsAdopted(name, model_type)) name.RefuseUnless("null");
  }
}

}  // namespace

Network DescribeNetwork(const JsonValue& config, bool pooled) {
  std::vector<std::string_view> types;
  for (const Family& family : Families()) types.push_back(family.model_type);
  const JsonValue type = config["model_type"];
  const std::vector<JsonValue> classes = config["architectures"].AsList();
  if (!classes.empty() && std::ranges::count(types, type.String()) == 0) {
    type.Refuse(Format("and its architecture {} is not supported; supported are: {}",
                       Quoted(classes[0].String()), Joined(types)));
  }
  const Family& family = Families()[type.OneOf(types)];
  const Task task = ReadTask(family, classes, pooled);

  for (const JsonValue& level : {config, config["text_config"]}) RefuseUnsupported(level, family.model_type);

  Network network;
  network.task = task;
  network.quantization = QuantizationConfig::Read(config);
  network.model_type = family.model_type;
  // A text model that was loaded from a multimodal checkpoint may be saved under the names that it had there.
  if (family.model_type.ends_with("_text")) network.renamings.push_back({"model.", "model.language_model."});
  family.describe(config, network);
  for (const JsonValue& level : {config, config["text_config"]})
    level["is_causal"].RefuseUnless(network.causal ? "true" : "false");
  return network;
}

}  // namespace ballast
