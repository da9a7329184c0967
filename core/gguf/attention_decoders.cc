// The architectures whose layers all have attention and an MLP, or a mixture.

#include <string>

#include "core/base/error.h"
#include "core/families/builder.h"
#include "core/gguf/decoder_translation.h"

namespace ballast {
namespace {

bool IsMixture(Translation& gguf) { return gguf.Key("expert_count").IntOr(0, 0, kLargestTable) > 0; }

// A window that every layer has, or null.
nlohmann::json CommonWindow(Translation& gguf) {
  const int64_t window = gguf.Key("attention.sliding_window").IntOr(0, 0, kLargestTable);
  return window > 0 ? nlohmann::json(window) : nlohmann::json();
}

// What Llama and its closest relatives share.
DecoderSizes TranslatePairedDecoder(Translation& gguf, std::string_view model_type) {
  const DecoderSizes sizes = TranslateDecoder(gguf, model_type);
  PairRotatedLines(gguf, sizes);
  gguf.config["rope_parameters"] = TranslateRope(gguf, sizes.head_size);
  TranslatePooling(gguf);
  return sizes;
}

void TranslateQwen(Translation& gguf, std::string_view model_type) {
  const DecoderSizes sizes = TranslateDecoder(gguf, model_type);
  gguf.config["rope_parameters"] = TranslateRope(gguf, sizes.head_size);
  TranslatePooling(gguf);
}

// The files of Gemma 3 in Ollama's library have two mistakes, which Ollama mends as it loads them. It tells
// the sizes apart by their layers.
void MendOllamasGemma3(Translation& gguf, int64_t layers) {
  nlohmann::json& config = gguf.config;
  if (config.value("sliding_window", kLargestTable) >= config["max_position_embeddings"]) return;
  if (layers == 26) gguf.IgnoreKeys({"final_logit_softcapping"});
  nlohmann::json& rope = config["rope_parameters"]["full_attention"];
  if ((layers == 34 || layers == 48 || layers == 62) && rope["rope_type"] == "default")
    rope.update({{"rope_type", "linear"}, {"factor", 8}});
}

}  // namespace

// Mistral and Mixtral are of this architecture too.
void TranslateLlama(Translation& gguf) {
  const nlohmann::json window = CommonWindow(gguf);
  gguf.config["sliding_window"] = window;
  if (!IsMixture(gguf)) {
    TranslatePairedDecoder(gguf, window.is_null() ? "llama" : "mistral");
    return;
  }
  TranslatePairedDecoder(gguf, "mixtral");
  TranslateExperts(gguf, "num_local_experts");
  gguf.Name("block_sparse_moe.gate", "blk.#.ffn_gate_inp");
}

// Ministral 3, whose queries grow with their position, and Mistral Small 3, whose do not.
void TranslateMistral3(Translation& gguf) {
  double growth = 0;
  // The second is Ollama's name.
  for (const std::string_view key : {"attention.temperature_scale", "rope.scaling_beta"})
    growth = gguf.Key(key).NumberOr(growth);
  TranslatePairedDecoder(gguf, growth == 0 ? "mistral" : "ministral3");
  gguf.config["sliding_window"] = CommonWindow(gguf);
  gguf.config["rope_parameters"]["llama_4_scaling_beta"] = growth;
}

void TranslateSmolLm3(Translation& gguf) {
  const DecoderSizes sizes = TranslatePairedDecoder(gguf, "smollm3");
  if (gguf.Key("attention.rope_pattern").present())
    gguf.config["no_rope_layers"] = gguf.PerLayer("attention.rope_pattern", sizes.layers);
}

void TranslateGranite(Translation& gguf) {
  // The converter gives this architecture to Granite 4's models that have no Mamba layer.
  if (gguf.Key("ssm.conv_kernel").present()) {
    TranslateGraniteHybrid(gguf);
    return;
  }
  const bool mixture = IsMixture(gguf);
  const DecoderSizes sizes = TranslatePairedDecoder(gguf, mixture ? "granitemoe" : "granite");
  gguf.Key("rope.scaling.finetuned").RefuseUnless("true");  // Here it says whether there is RoPE.
  TranslateGraniteScales(gguf, sizes.head_size);
  if (!mixture) return;
  TranslateExperts(gguf, "num_local_experts");
  gguf.Name("router.layer", "blk.#.ffn_gate_inp");
}

void TranslateQwen2(Translation& gguf) { TranslateQwen(gguf, "qwen2"); }

void TranslateQwen3(Translation& gguf) { TranslateQwen(gguf, "qwen3"); }

void TranslateQwen3Moe(Translation& gguf) {
  TranslateQwen(gguf, "qwen3_moe");
  TranslateExperts(gguf, "num_experts");
  gguf.Name("mlp.gate", "blk.#.ffn_gate_inp");
  nlohmann::json& config = gguf.config;
  config["norm_topk_prob"] = gguf.Key("norm_top_k_prob").BoolOr(true);  // Only Ollama writes it.
  config["moe_intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_down_exps.weight", 2);
  gguf.IgnoreKeys({"expert_feed_forward_length"});  // Older files lack it.
}

void TranslateGemma3(Translation& gguf) {
  // Ollama gives this architecture to EmbeddingGemma.
  if (gguf.HasTensor("dense.0.weight")) {
    TranslateGemmaEmbedding(gguf);
    return;
  }
  const DecoderSizes sizes = TranslateDecoder(gguf, "gemma3_text");
  TranslateSlidingLayers(gguf, sizes.layers, 6);
  TranslatePooling(gguf);
  // No file has this. The model of 27B, which has 62 layers, is the only one whose scale is not the usual.
  gguf.config["query_pre_attn_scalar"] = sizes.layers == 62 ? sizes.hidden / sizes.heads : sizes.head_size;

  const JsonValue local_base = gguf.Key("rope.local.freq_base");  // Ollama's name.
  gguf.config["rope_parameters"] = {
      {"full_attention",
       TranslateRope(gguf, sizes.head_size, gguf.Key("rope.global.freq_base").PositiveOr(1e6))},
      {"sliding_attention",
       {{"rope_theta", gguf.Key("rope.freq_base_swa").PositiveOr(local_base.PositiveOr(10'000))}}}};
  if (local_base.present() || gguf.Key("vision.block_count").present()) MendOllamasGemma3(gguf, sizes.layers);

  NameGemmaNorms(gguf);
  for (TensorRule& rule : gguf.rules) rule.prepared = rule.ours.ends_with("norm");
}

void TranslatePhi3(Translation& gguf) {
  const DecoderSizes sizes = TranslateDecoder(gguf, "phi3");
  gguf.config["rope_parameters"] = TranslateRope(gguf, sizes.head_size);
  gguf.config["sliding_window"] = CommonWindow(gguf);
  gguf.Name("self_attn.qkv_proj", "blk.#.attn_qkv");
  gguf.Name("mlp.gate_up_proj", "blk.#.ffn_up");
}

void TranslateGptOss(Translation& gguf) {
  if (gguf.HasTensor("blk.0.ffn_gate_up_exps.weight")) {
    FailFile(
        "{} has its experts as early releases of Ollama wrote them, which is not supported; pull it again",
        gguf.file().path().native());
  }
  const DecoderSizes sizes = TranslateDecoder(gguf, "gpt_oss");
  TranslateSlidingLayers(gguf, sizes.layers, 2);
  TranslateExperts(gguf, "num_local_experts");
  nlohmann::json& config = gguf.config;
  config["gate_and_up_apart"] = true;
  config["intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_down_exps.weight", 2);
  gguf.IgnoreKeys({"expert_feed_forward_length"});  // Ollama's files lack it.

  // Ollama's files give YaRN's factor but not its name, and older ones do not say that its ramp is not
  // rounded.
  const bool of_ollama = gguf.architecture() == "gptoss";
  nlohmann::json& rope = config["rope_parameters"];
  rope = TranslateRope(gguf, sizes.head_size, 150'000, of_ollama ? "yarn" : "linear");
  rope.emplace("truncate", false);
  if (of_ollama) gguf.Size("rope.scaling.original_context_length");

  gguf.Name("self_attn.sinks", of_ollama ? "blk.#.attn_sinks" : "blk.#.attn_sinks.weight");
  gguf.Name("self_attn.o_proj", of_ollama ? "blk.#.attn_out" : "blk.#.attn_output");
  gguf.Name("post_attention_layernorm", of_ollama ? "blk.#.ffn_norm" : "blk.#.post_attention_norm");
  gguf.Name("mlp.router", "blk.#.ffn_gate_inp");
  for (const std::string_view part : {"gate", "up", "down"})
    gguf.Name(Format("experts.{}_proj_bias", part), Format("blk.#.ffn_{}_exps.bias", part));
}

void TranslateGpt2(Translation& gguf) {
  TranslateTrunk(gguf, "gpt2");
  nlohmann::json& config = gguf.config;
  config["n_head"] = gguf.Size("attention.head_count");
  gguf.Key("attention.head_count_kv").RefuseUnless(config["n_head"].dump());
  config["layer_norm_epsilon"] = gguf.Key("attention.layer_norm_epsilon").PositiveOr(1e-5);
  config["output_major"] = true;
  // The converter writes the usual sizes for these two, whatever the model has.
  config["n_inner"] = gguf.SizeOfTensor("blk.0.ffn_up.weight", 0);
  config["max_position_embeddings"] = gguf.SizeOfTensor("position_embd.weight", 0);
  gguf.IgnoreKeys({"feed_forward_length"});

  gguf.Name("wte", "token_embd");
  gguf.Name("wpe", "position_embd");
  gguf.Name("ln_1", "blk.#.attn_norm");
  gguf.Name("attn.c_attn", "blk.#.attn_qkv");
  gguf.Name("attn.c_proj", "blk.#.attn_output");
  gguf.Name("ln_2", "blk.#.ffn_norm");
  gguf.Name("mlp.c_fc", "blk.#.ffn_up");
  gguf.Name("mlp.c_proj", "blk.#.ffn_down");
  gguf.Name("ln_f", "output_norm");
}

}  // namespace ballast
