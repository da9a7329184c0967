#include <cmath>

#include "core/base/format.h"
#include "core/plan/families.h"

namespace ballast {

void DescribeGemma3(const JsonValue& config, Plan& plan) {
  config["attn_logit_softcapping"].RefuseUnless("null");
  config["final_logit_softcapping"].RefuseUnless("null");
  config["use_bidirectional_attention"].RefuseUnless("false");
  plan.family = Family::kLlama;
  plan.vocabulary = config["vocab_size"].IntOr(262'208, 1, kLargestTable);
  plan.hidden = config["hidden_size"].IntOr(2304, 1, kWidestLayer);
  plan.inner = config["intermediate_size"].IntOr(9216, 1, kWidestLayer);
  plan.context = config["max_position_embeddings"].IntOr(131'072, 1, kLargestTable);
  plan.activation = ReadActivation(config["hidden_activation"], ActivationFunction::kGeluTanh);
  plan.embedding_scale = std::sqrt(static_cast<float>(plan.hidden));
  ReadGroupedHeads(config, 8, 4, 256, plan);
  // Only the full layers are scaled.
  const JsonValue ropes = config["rope_parameters"];
  const double base = ropes["full_attention"]["rope_theta"].PositiveOr(config["rope_theta"].PositiveOr(1e6));
  plan.rotaries = {
      DescribeRotary(config,
                     config["rope_scaling"].present() ? config["rope_scaling"] : ropes["full_attention"],
                     base, plan),
      DescribeRotary(config, ropes["sliding_attention"], config["rope_local_base_freq"].PositiveOr(10'000),
                     plan)};
  const auto add_norm = [&](const std::string& module, int64_t width) {
    const NormSpec norm = AddNorm(plan, module, width, config["rms_norm_eps"].PositiveOr(1e-6), false);
    plan.weights[norm.weight].use = WeightUse::kAboveOne;
    return norm;
  };
  const bool bias = config["attention_bias"].BoolOr(false);
  const int64_t period = config["sliding_window_pattern"].IntOr(6, 1, kLargestTable);
  const int64_t query_width = plan.heads * plan.head_size;
  const int64_t kv_width = plan.kv_heads * plan.head_size;

  plan.optional_prefix = "model.";
  plan.token_table = AddTable(plan, "model.embed_tokens", plan.vocabulary);
  for (const bool slides : ReadSliding(config, config["num_hidden_layers"].IntOr(26, 1, kMostLayers),
                                       [&](int64_t layer) { return (layer + 1) % period != 0; })) {
    const std::string at = Format("model.layers.{}.", plan.blocks.size());
    BlockSpec& block = plan.blocks.emplace_back();
    block.window = slides ? config["sliding_window"].IntOr(4096, 1, kLargestTable) : 0;
    block.rotary = slides ? 1 : 0;
    block.attention_scale =
        static_cast<float>(1 / std::sqrt(config["query_pre_attn_scalar"].PositiveOr(256)));
    block.attention_norm = add_norm(at + "input_layernorm", plan.hidden);
    block.query = AddLinear(plan, at + "self_attn.q_proj", plan.hidden, query_width, bias);
    block.key = AddLinear(plan, at + "self_attn.k_proj", plan.hidden, kv_width, bias);
    block.value = AddLinear(plan, at + "self_attn.v_proj", plan.hidden, kv_width, bias);
    block.query_norm = add_norm(at + "self_attn.q_norm", plan.head_size);
    block.key_norm = add_norm(at + "self_attn.k_norm", plan.head_size);
    block.attention_output = AddLinear(plan, at + "self_attn.o_proj", query_width, plan.hidden, bias);
    block.attention_output_norm = add_norm(at + "post_attention_layernorm", plan.hidden);
    block.mlp_norm = add_norm(at + "pre_feedforward_layernorm", plan.hidden);
    AddGatedMlp(plan, at + "mlp.", false, block);
    block.mlp_output_norm = add_norm(at + "post_feedforward_layernorm", plan.hidden);
  }
  plan.final_norm = add_norm("model.norm", plan.hidden);
  AddDecoderHead(config, plan, config["tie_word_embeddings"].BoolOr(true));
}

}  // namespace ballast
