#include <array>
#include <cmath>

#include "core/plan/families.h"

namespace ballast {
namespace {

void ReadHeads(const JsonValue& config, Plan& plan) {
  plan.heads = config["num_attention_heads"].IntOr(32, 1, kWidestLayer / kLargestHead);
  const JsonValue kv_heads = config["num_key_value_heads"];
  const bool mistral_default = kv_heads.missing() && plan.model_type == "mistral";
  plan.kv_heads = kv_heads.IntOr(mistral_default ? 8 : plan.heads, 1, plan.heads);
  if (plan.heads % plan.kv_heads != 0) kv_heads.Refuse(Format("but it must divide the {} heads", plan.heads));
  plan.head_size =
      config["head_dim"].IntOr(plan.model_type == "qwen3" ? 128 : plan.hidden / plan.heads, 2, kLargestHead);
  if (plan.head_size % 2 != 0 || plan.head_size < 2 || plan.head_size > kLargestHead) {
    config["head_dim"].Refuse(
        Format("and heads of {} are not an even size up to {}", plan.head_size, kLargestHead));
  }
}

// Mistral slides in every layer, Qwen in those it names, and Llama in none.
std::vector<int64_t> ReadWindows(const JsonValue& config, std::string_view model_type, int64_t layers) {
  const JsonValue size = config["sliding_window"];
  const JsonValue types = config["layer_types"];
  const bool qwen = model_type.starts_with("qwen");
  int64_t window = size.missing() ? 4096 : size.IntOr(0, 1, kLargestTable);
  if (model_type == "llama") {
    size.RefuseUnless("null");
    window = 0;
  }
  if (qwen && !config["use_sliding_window"].BoolOr(false)) window = 0;

  std::vector<int64_t> windows(layers, window);
  if (types.present()) {
    constexpr std::array<std::string_view, 2> kTypes = {"full_attention", "sliding_attention"};
    const std::vector<JsonValue> items = types.Items();
    if (std::ssize(items) != layers) types.Refuse(Format("but there are {} layers", layers));
    for (int64_t i = 0; i < layers; ++i) {
      const bool slides = items[i].OneOf(kTypes) == 1;
      if (slides && window == 0) items[i].Refuse("but no sliding window is in use");
      if (!slides) windows[i] = 0;
    }
  } else if (qwen) {
    std::fill_n(windows.begin(), std::min(config["max_window_layers"].IntOr(28, 0, kLargestTable), layers),
                0);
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
  ReadHeads(config, plan);
  plan.rotary = DescribeRotary(config, plan.head_size, plan.context);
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
    block.gate = AddLinear(plan, at + "mlp.gate_proj", plan.hidden, plan.inner, mlp_bias);
    block.up = AddLinear(plan, at + "mlp.up_proj", plan.hidden, plan.inner, mlp_bias);
    block.down = AddLinear(plan, at + "mlp.down_proj", plan.inner, plan.hidden, mlp_bias);
  }
  plan.final_norm = AddNorm(plan, "model.norm", plan.hidden, epsilon, false);
  AddHead(plan, config["tie_word_embeddings"].BoolOr(false));
}

}  // namespace ballast
