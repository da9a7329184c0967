#include <array>
#include <cmath>

#include "core/families/builder.h"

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

void DescribeLlama(const JsonValue& config, Network& network) {
  const bool llama = network.model_type == "llama";
  const bool qwen2 = network.model_type == "qwen2";
  const bool qwen3 = network.model_type == "qwen3";
  network.family = Family::kLlama;
  network.vocabulary = config["vocab_size"].IntOr(qwen2 || qwen3 ? 151936 : 32000, 1, kLargestTable);
  network.hidden = config["hidden_size"].IntOr(4096, 1, kWidestLayer);
  network.inner = config["intermediate_size"].Int(1, kWidestLayer);
  network.context = config["max_position_embeddings"].IntOr(llama ? 2048 : (qwen2 || qwen3 ? 32768 : 131072),
                                                            1, kLargestTable);
  network.activation = ReadActivation(config["hidden_act"], ActivationFunction::kSilu);
  ReadGroupedHeads(config, 32, network.model_type == "mistral" ? 8 : 0, qwen3 ? 128 : 0, network);
  // transformers 4 writes rope_theta and rope_scaling; 5 writes both inside rope_parameters.
  network.rotaries[0] = DescribeRotary(
      config, config[config["rope_scaling"].present() ? "rope_scaling" : "rope_parameters"],
      config["rope_theta"].PositiveOr(config["rope_parameters"]["rope_theta"].PositiveOr(10000)), network);
  config["rope_interleaved"].RefuseUnless("false");

  const double epsilon = config["rms_norm_eps"].PositiveOr(1e-6);
  const bool attention_bias = (llama || qwen3) && config["attention_bias"].BoolOr(false);
  const bool mlp_bias = llama && config["mlp_bias"].BoolOr(false);
  const int64_t layers = config["num_hidden_layers"].IntOr(32, 1, kMostLayers);
  const int64_t query_width = network.heads * network.head_size;
  const int64_t kv_width = network.kv_heads * network.head_size;

  network.optional_prefix = "model.";
  network.ignored = {"*rotary_emb.inv_freq"};
  network.token_table = AddTable(network, "model.embed_tokens", network.vocabulary);
  for (const int64_t window : ReadWindows(config, network.model_type, layers)) {
    const std::string at = Format("model.layers.{}.", network.blocks.size());
    BlockSpec& block = network.blocks.emplace_back();
    block.window = window;
    block.attention_scale = 1 / std::sqrt(static_cast<float>(network.head_size));
    block.attention_norm = AddNorm(network, at + "input_layernorm", network.hidden, epsilon, false);
    block.query =
        AddLinear(network, at + "self_attn.q_proj", network.hidden, query_width, attention_bias || qwen2);
    block.key =
        AddLinear(network, at + "self_attn.k_proj", network.hidden, kv_width, attention_bias || qwen2);
    block.value =
        AddLinear(network, at + "self_attn.v_proj", network.hidden, kv_width, attention_bias || qwen2);
    if (qwen3) {
      block.query_norm = AddNorm(network, at + "self_attn.q_norm", network.head_size, epsilon, false);
      block.key_norm = AddNorm(network, at + "self_attn.k_norm", network.head_size, epsilon, false);
    }
    block.attention_output =
        AddLinear(network, at + "self_attn.o_proj", query_width, network.hidden, attention_bias);
    block.mlp_norm = AddNorm(network, at + "post_attention_layernorm", network.hidden, epsilon, false);
    AddGatedMlp(network, at + "mlp.", mlp_bias, block);
  }
  network.final_norm = AddNorm(network, "model.norm", network.hidden, epsilon, false);
  AddDecoderHead(config, network, config["tie_word_embeddings"].BoolOr(false));
}

}  // namespace ballast
