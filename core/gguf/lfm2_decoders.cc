#include "core/families/builder.h"
#include "core/gguf/hybrid_translation.h"

namespace ballast {
namespace {

DecoderSizes TranslateEitherLfm2(Translation& gguf, std::string_view model_type) {
  const DecoderSizes sizes = TranslateHybrid(gguf, model_type);
  nlohmann::json& config = gguf.config;
  config["norm_eps"] = config.value("rms_norm_eps", 1e-5);
  config["rope_parameters"] = TranslateRope(gguf, sizes.head_size, 1e6);
  config["conv_L_cache"] = gguf.Size("shortconv.l_cache");
  config["conv_bias"] = AnyLayerHas(gguf, sizes, "shortconv.conv.bias");
  // Some of Ollama's files give the width from before it is adjusted, so the tensor's is taken.
  gguf.IgnoreKeys({"feed_forward_length"});
  config["block_auto_adjust_ff_dim"] = false;
  if (gguf.HasTensor("blk.0.ffn_up.weight"))
    config["intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_up.weight", 0);

  // Ollama has the usual name for the last norm.
  gguf.Name("embedding_norm", gguf.HasTensor("output_norm.weight") ? "output_norm" : "token_embd_norm");
  gguf.Name("operator_norm", "blk.#.attn_norm");
  gguf.Name("self_attn.q_layernorm", "blk.#.attn_q_norm");
  gguf.Name("self_attn.k_layernorm", "blk.#.attn_k_norm");
  gguf.Name("self_attn.out_proj", "blk.#.attn_output");
  for (const std::string_view part : {"in_proj", "conv", "out_proj"})
    gguf.Name(Format("conv.{}", part), Format("blk.#.shortconv.{}", part));
  gguf.Name("ffn_norm", "blk.#.ffn_norm");
  gguf.Name("feed_forward.w1", "blk.#.ffn_gate");
  gguf.Name("feed_forward.w3", "blk.#.ffn_up");
  gguf.Name("feed_forward.w2", "blk.#.ffn_down");
  return sizes;
}

}  // namespace

void TranslateLfm2(Translation& gguf) { TranslateEitherLfm2(gguf, "lfm2"); }

void TranslateLfm2Moe(Translation& gguf) {
  const DecoderSizes sizes = TranslateEitherLfm2(gguf, "lfm2_moe");
  TranslateExperts(gguf, "num_experts");
  gguf.Key("expert_gating_func").RefuseUnless("2");  // A sigmoid.
  nlohmann::json& config = gguf.config;
  config["num_dense_layers"] = gguf.Key("leading_dense_block_count").IntOr(0, 0, kMostLayers);
  config["moe_intermediate_size"] = gguf.Uniform("expert_feed_forward_length", 0);
  config["routed_scaling_factor"] = gguf.Key("expert_weights_scale").PositiveOr(1);
  config["use_expert_bias"] = AnyLayerHas(gguf, sizes, "exp_probs_b.bias");
  gguf.Name("feed_forward.gate", "blk.#.ffn_gate_inp");
  gguf.Name("feed_forward.expert_bias", "blk.#.exp_probs_b.bias");
}

}  // namespace ballast
