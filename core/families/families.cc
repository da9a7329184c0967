#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "core/base/format.h"
#include "core/families/builder.h"
#include "core/nn/network.h"

namespace ballast {
namespace {

// Its classes in transformers are a stem and an ending, which says what it does. The first is the default.
struct Architecture {
  using Endings = std::vector<std::pair<std::string_view, Task>>;

  std::string_view model_type;
  void (*describe)(const JsonValue&, Network&);
  std::vector<std::string_view> stems;
  Endings endings;
};

const std::vector<Architecture>& Architectures() {
  using enum Task;
  static const Architecture::Endings decoder = {
      {"ForCausalLM", kGenerate}, {"Model", kEmbed}, {"ForSequenceClassification", kClassify}};
  static const Architecture::Endings encoder = {{"Model", kEmbed},
                                                {"ForMaskedLM", kEmbed},
                                                {"ForPreTraining", kEmbed},
                                                {"ForSequenceClassification", kClassify}};
  static const std::vector<Architecture> architectures = {
      {"llama", DescribeLlama, {"Llama", "LLaMA"}, decoder},
      {"mistral", DescribeLlama, {"Mistral"}, decoder},
      {"qwen2", DescribeLlama, {"Qwen2"}, decoder},
      {"qwen3", DescribeLlama, {"Qwen3"}, decoder},
      {"gpt2", DescribeGpt2, {"GPT2"}, {{"LMHeadModel", kGenerate}, {"Model", kGenerate}}},
      {"bert", DescribeBert, {"Bert"}, encoder},
      {"mamba", DescribeMamba, {"Mamba"}, {decoder[0]}},
      {"mamba2", DescribeMamba, {"Mamba2"}, {decoder[0]}},
      {"gemma3_text", DescribeGemma3, {"Gemma3", "Gemma3Text"}, decoder},
      {"roberta", DescribeBert, {"Roberta"}, encoder},
      {"xlm-roberta", DescribeBert, {"XLMRoberta"}, encoder},
      {"distilbert", DescribeDistilBert, {"DistilBert"}, encoder},
      {"modernbert", DescribeModernBert, {"ModernBert"}, encoder},
  };
  return architectures;
}

Task ReadTask(const Architecture& architecture, const std::vector<JsonValue>& classes, bool pooled) {
  std::vector<std::string> names;
  for (const std::string_view stem : architecture.stems) {
    for (const auto& [ending, task] : architecture.endings) names.push_back(Format("{}{}", stem, ending));
  }
  Task task = architecture.endings[0].second;
  for (const JsonValue& name : classes)
    task = architecture
               .endings[name.OneOf(std::vector<std::string_view>(names.begin(), names.end())) %
                        architecture.endings.size()]
               .second;
  const bool embeds = std::ranges::any_of(architecture.endings,
                                          [](const auto& ending) { return ending.second == Task::kEmbed; });
  return pooled && embeds && task == Task::kGenerate ? Task::kEmbed : task;
}

}  // namespace

Network Network::Describe(const JsonValue& config, bool pooled) {
  std::vector<std::string_view> types;
  for (const Architecture& architecture : Architectures()) types.push_back(architecture.model_type);
  const JsonValue type = config["model_type"];
  const std::vector<JsonValue> classes = config["architectures"].AsList();
  if (!classes.empty() && std::ranges::count(types, type.String()) == 0) {
    type.Refuse(Format("and its architecture {} is not supported; supported are: {}",
                       Quoted(classes[0].String()), Joined(types)));
  }
  const Architecture& architecture = Architectures()[type.OneOf(types)];
  const Task task = ReadTask(architecture, classes, pooled);

  config["quantization_config"].RefuseUnless("null");
  config["add_cross_attention"].RefuseUnless("false");
  config["is_encoder_decoder"].RefuseUnless("false");
  config["pruned_heads"].RefuseUnless("{}");
  config["per_layer_config"].RefuseUnless("{}");
  config["configuration_files"].RefuseUnless("[]");
  config["attention_chunk_size"].RefuseUnless("null");
  config["num_kv_shared_layers"].RefuseUnless("0");
  if (const JsonValue weights = config["transformers_weights"]; weights.present())
    weights.OneOf(std::array<std::string_view, 2>{"model.safetensors", "model.safetensors.index.json"});
  for (const std::string_view own_code :
       {"AutoModel", "AutoModelForCausalLM", "AutoModelForSequenceClassification"}) {
    config["auto_map"][own_code].RefuseUnless("null");
  }

  Network network;
  network.task = task;
  network.model_type = architecture.model_type;
  architecture.describe(config, network);
  config["is_causal"].RefuseUnless(network.causal ? "true" : "false");
  return network;
}

}  // namespace ballast
