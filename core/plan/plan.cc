#include "core/plan/plan.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "core/base/format.h"
#include "core/plan/families.h"

namespace ballast {
namespace {

struct Architecture {
  std::string_view model_type;
  void (*describe)(const JsonValue&, Plan&);
  std::vector<std::string_view> classes;
};

const std::array<Architecture, 8>& Architectures() {
  static const std::array<Architecture, 8> architectures = {{
      {"llama", DescribeLlama, {"LlamaForCausalLM", "LLaMAForCausalLM"}},
      {"mistral", DescribeLlama, {"MistralForCausalLM"}},
      {"qwen2", DescribeLlama, {"Qwen2ForCausalLM"}},
      {"qwen3", DescribeLlama, {"Qwen3ForCausalLM"}},
      {"gpt2", DescribeGpt2, {"GPT2LMHeadModel", "GPT2Model"}},
      {"bert", DescribeBert, {"BertModel", "BertForMaskedLM", "BertForPreTraining"}},
      {"mamba", DescribeMamba, {"MambaForCausalLM"}},
      {"mamba2", DescribeMamba, {"Mamba2ForCausalLM"}},
  }};
  return architectures;
}

}  // namespace

Plan Plan::Describe(const JsonValue& config) {
  std::vector<std::string_view> types;
  for (const Architecture& architecture : Architectures()) types.push_back(architecture.model_type);
  const JsonValue type = config["model_type"];
  const std::vector<JsonValue> classes = config["architectures"].AsList();
  if (!classes.empty() && std::ranges::count(types, type.String()) == 0) {
    type.Refuse(Format("and its architecture {} is not supported; supported are: {}",
                       Quoted(classes[0].String()), Joined(types)));
  }
  const Architecture& architecture = Architectures()[type.OneOf(types)];
  for (const JsonValue& name : classes) name.OneOf(architecture.classes);

  config["quantization_config"].RefuseUnless("null");
  config["add_cross_attention"].RefuseUnless("false");
  config["is_encoder_decoder"].RefuseUnless("false");
  config["pruned_heads"].RefuseUnless("{}");
  config["per_layer_config"].RefuseUnless("{}");
  for (const std::string_view own_code : {"AutoModel", "AutoModelForCausalLM"}) {
    config["auto_map"][own_code].RefuseUnless("null");
  }

  Plan plan;
  plan.model_type = architecture.model_type;
  architecture.describe(config, plan);
  config["is_causal"].RefuseUnless(plan.generates() ? "true" : "false");
  return plan;
}

std::vector<LinearSpec> BlockSpec::Linears() const {
  std::vector<LinearSpec> all = {query, key,  value,       query_key_value, attention_output, gate,
                                 up,    down, mixer.input, mixer.selection, mixer.step,       mixer.output};
  std::erase_if(all, [](const LinearSpec& linear) { return linear.weight == kNoWeight; });
  return all;
}

int64_t Plan::WidestWindow() const {
  const auto [narrowest, widest] = std::ranges::minmax_element(blocks, {}, &BlockSpec::window);
  return narrowest->window == 0 ? 0 : widest->window;
}

bool Plan::Ignores(std::string_view tensor) const {
  const std::string name(tensor);
  return std::ranges::any_of(
      ignored, [&](const std::string& glob) { return fnmatch(glob.c_str(), name.c_str(), 0) == 0; });
}

}  // namespace ballast
