#include <array>
#include <cmath>

#include "core/plan/families.h"

namespace ballast {
namespace {

// Mistral slides in every layer, Qwen in those it names, and Llama in none.
std::vector<int64_t> ReadWindows(const JsonValue& config, std::string_view model_type, int64_t layers) {
  const JsonValue size = config["sliding_window"];

  const bool qwen = model_type.starts_with("qwen");
  int64_t window = size.missing() ? 4096 : size.IntOr(0, 1, kLargestTable);
  if (model_type == "llama") {
    size.RefuseUnless("null");
    window = 0;
  }
  if (qwen && !config["use_sliding_window"].BoolOr(false)) window = 0;

  const int64_t first = qwen ? config["max_window_layers"].IntOr(28, 0, kLargestTable) : 0;
  std::vector<int64_t> windows;
  for (const bool slides :
       ReadSliding(config, layers, [&](int64_t layer) { return window > 0 && layer >= first; })) {
    if (slides && window == 0)
      config["layer_types"].Items()[windows.size()].Refuse("but no sliding window is in use");
    windows.push_back(slides ? window : 0);
  }
  return windows;
}

}  // namespace

void DescribeLlama(const JsonValue& config, Plan& plan) {
  const bool llama = plan.model_type == "llama";
  const bool qwen2 = plan.model_type == "qwen2";
  const bool qwen3 = plan.model_type == "qwen3";
  plan.family = Family::kLlama;
  plan.vocabulary = config["vocab_size"].IntOr(qwen2 || qwen3 ? 151936 : 32000, 1, kLargestTable);
  plan.hidden = config["hidden_size"].IntOr(4096, 1, kWidestLayer);
  plan.inner = config["intermediate_size"].Int(1, kWidestLayer);
  plan.context = config["max_position_embeddings"].IntOr(llama ? 2048 : (qwen2 || qwen3 ? 32768 : 131072), 1,
                                                         kLargestTable);
  plan.activation = ReadActivation(config["hidden_act"], ActivationFunction::kSilu);
  ReadGroupedHeads(config, 32, plan.model_type == "mistral" ? 8 : 0, qwen3 ? 128 : 0, plan);
  // transformers 4 writes rope_theta and rope_scaling; 5 writes both inside rope_parameters.
  plan.rotaries[0] = DescribeRotary(
      config, config[config["rope_scaling"].present() ? "rope_scaling" : "rope_parameters"],
      config["rope_theta"].PositiveOr(config["rope_parameters"]["rope_theta"].PositiveOr(10000)), plan);
  config["rope_interleaved"].RefuseUnless("false");

  const double epsilon = config["rms_norm_eps"].PositiveOr(1e-6);
  const bool attention_bias = (llama || qwen3) && config["attention_bias"].BoolOr(false);
  const bool mlp_bias = llama && config["mlp_bias"].BoolOr(false);
  const int64_t layers = config["num_hidden_layers"].IntOr(32, 1, kMostLayers);
  const int64_t query_width = plan.heads * plan.head_size;
  const int64_t kv_width = plan.kv_heads * plan.head_size;

  plan.optional_prefix = "model.";
  plan.ignored = {"*rotary_emb.inv_freq"};
  plan.token_table = AddTable(plan, "model.embed_tokens", plan.vocabulary);
  for (const int64_t window : ReadWindows(config, plan.model_type, layers)) {
    const std::string at = Format("model.layers.{}.", plan.blocks.size());
    BlockSpec& block = plan.blocks.emplace_back();
    block.window = window;
    block.attention_scale = 1 / std::sqrt(static_cast<float>(plan.head_size));
    block.attention_norm = AddNorm(plan, at + "input_layernorm", plan.hidden, epsilon, false);
    block.query = AddLinear(plan, at + "self_attn.q_proj", plan.hidden, query_width, attention_bias || qwen2);
    block.key = AddLinear(plan, at + "self_attn.k_proj", plan.hidden, kv_width, attention_bias || qwen2);
    block.value = AddLinear(plan, at + "self_attn.v_proj", plan.hidden, kv_width, attention_bias || qwen2);
    if (qwen3) {
      block.query_norm = AddNorm(plan, at + "self_attn.q_norm", plan.head_size, epsilon, false);
      block.key_norm = AddNorm(plan, at + "self_attn.k_norm", plan.head_size, epsilon, false);
    }
    block.attention_output =
        AddLinear(plan, at + "self_attn.o_proj", query_width, plan.hidden, attention_bias);
    block.mlp_norm = AddNorm(plan, at + "post_attention_layernorm", plan.hidden, epsilon, false);
    AddGatedMlp(plan, at + "mlp.", mlp_bias, block);
  }
  plan.final_norm = AddNorm(plan, "model.norm", plan.hidden, epsilon, false);
  AddDecoderHead(config, plan, config["tie_word_embeddings"].BoolOr(false));
}

}  // namespace ballast
