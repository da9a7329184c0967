#include <string>
#include <utility>

#include "core/families/builder.h"
#include "core/gguf/hybrid_translation.h"
#include "core/gguf/placement.h"

namespace ballast {
namespace {

DeltaHeads TranslateDeltaHeads(Translation& gguf) {
  const int64_t values = gguf.Size("ssm.inner_size");
  const int64_t heads = gguf.Size("ssm.time_step_rank");
  const DeltaHeads sizes{.heads = heads,
                         .key_heads = gguf.Size("ssm.group_count"),
                         .key_size = gguf.Size("ssm.state_size"),
                         .value_size = values / heads};
  if (values % heads != 0) gguf.Key("ssm.inner_size").Refuse(Format("which {} heads do not divide", heads));
  if (heads % sizes.key_heads != 0)
    gguf.Key("ssm.group_count").Refuse(Format("but it must divide the {} value heads", heads));

  nlohmann::json& config = gguf.config;
  config["linear_num_value_heads"] = sizes.heads;
  config["linear_num_key_heads"] = sizes.key_heads;
  config["linear_key_head_dim"] = sizes.key_size;
  config["linear_value_head_dim"] = sizes.value_size;
  config["linear_conv_kernel_dim"] = gguf.Size("ssm.conv_kernel");
  return sizes;
}

// A product that newer files of the dense Qwen3.5 have as lines of `merged`, which has `all`, from `first`
// on.
TensorRule& NameMergeable(Translation& gguf, std::string ours, const std::string& own,
                          const std::string& merged, int64_t first, int64_t all) {
  TensorRule& rule = gguf.Name(std::move(ours), own);
  rule.assemble = [=](TensorPlacement& tensors, const WeightSpec& spec) {
    if (!tensors.Has(merged)) return tensors.Take(own, spec.shape);
    return TensorPlacement::Lines(tensors.Take(merged, {all, spec.shape[1]}), first, spec.shape[0]);
  };
  return rule;
}

// transformers has the value heads of each key head side by side. If `reordered`, the file has the first of
// each key head, then the second of each, and so on.
void NameDeltaMixer(Translation& gguf, const DeltaHeads& sizes, bool reordered, bool bare_dt) {
  const auto order = [&](int64_t first, int64_t run) {
    return Reordering{.first = first,
                      .groups = reordered ? 1 : 0,
                      .major = sizes.key_heads,
                      .minor = sizes.heads / sizes.key_heads,
                      .run = run};
  };
  const Reordering of_heads = order(0, 1);
  const Reordering of_values = order(0, sizes.value_size);
  const Reordering of_convolved = order(2 * sizes.key_width(), sizes.value_size);

  const int64_t convolved = 2 * sizes.key_width() + sizes.value_width();
  const int64_t wide_lines = convolved + sizes.value_width();
  const std::string wide = "blk.#.attn_qkv_gate.weight";
  NameMergeable(gguf, "in_proj_qkv", "blk.#.attn_qkv.weight", wide, 0, wide_lines).lines = of_convolved;
  NameMergeable(gguf, "in_proj_z", "blk.#.attn_gate.weight", wide, convolved, wide_lines).lines = of_values;
  const std::string narrow = "blk.#.ssm_beta_alpha.weight";
  NameMergeable(gguf, "in_proj_b", "blk.#.ssm_beta.weight", narrow, 0, 2 * sizes.heads).lines = of_heads;
  NameMergeable(gguf, "in_proj_a", "blk.#.ssm_alpha.weight", narrow, sizes.heads, 2 * sizes.heads).lines =
      of_heads;
  gguf.Name("in_proj_qkvz", "blk.#.ssm_in");
  gguf.Name("in_proj_ba", "blk.#.ssm_ba");

  gguf.Name("conv1d", "blk.#.ssm_conv1d").lines = of_convolved;
  gguf.Name("dt_bias", bare_dt ? "blk.#.ssm_dt" : "blk.#.ssm_dt.bias").lines = of_heads;
  TensorRule& decay = gguf.Name("A_log", "blk.#.ssm_a");
  decay.lines = of_heads;
  decay.prepared = true;
  gguf.Name("linear_attn.norm", "blk.#.ssm_norm");
  gguf.Name("linear_attn.out_proj", "blk.#.ssm_out").columns = of_values;
}

void TranslateQwenExperts(Translation& gguf, bool is_next) {
  TranslateExperts(gguf, "num_experts");
  gguf.config["moe_intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_down_exps.weight", 2);
  gguf.config["shared_expert_intermediate_size"] = gguf.SizeOfTensor("blk.0.ffn_up_shexp.weight", 0);
  gguf.IgnoreKeys({"expert_feed_forward_length", "expert_shared_feed_forward_length", "feed_forward_length"});
  // Only Ollama writes it.
  const JsonValue renormalizes = gguf.Key("norm_top_k_prob");
  if (!is_next) renormalizes.RefuseUnless("true");
  gguf.config["norm_topk_prob"] = renormalizes.BoolOr(true);

  gguf.Name("mlp.gate", "blk.#.ffn_gate_inp");
  gguf.Name("shared_expert_gate", "blk.#.ffn_gate_inp_shexp");
  for (const std::string_view part : {"gate", "up", "down"})
    gguf.Name(Format("shared_expert.{}_proj", part), Format("blk.#.ffn_{}_shexp", part));
}

}  // namespace

// Qwen3-Next and Qwen3.5. Their tensors tell them apart, since Ollama may call either by the other's name.
void TranslateQwenHybrid(Translation& gguf) {
  const DecoderSizes sizes =
      TranslateHybrid(gguf, "qwen3_5_text", gguf.Key("full_attention_interval").IntOr(4, 1, kLargestTable));
  const bool is_next = AnyLayerHas(gguf, sizes, "ssm_ba.weight");
  nlohmann::json& config = gguf.config;

  config["partial_rotary_factor"] = 1;  // Unless RoPE's parameters have another.
  config["rope_parameters"] = TranslateRope(gguf, sizes.head_size);
  // These share RoPE's columns out among an image's axes. A text has the same position on all of them.
  gguf.IgnoreKeys(
      {"rope.dimension_sections", "mrope_sections", "rope.mrope_section", "rope.mrope_interleaved"});

  // The queries come with their gates.
  NameDecoderTensors(gguf, 2 * sizes.heads * sizes.head_size, sizes.kv_heads * sizes.head_size);
  gguf.Name("post_attention_layernorm", "blk.#.post_attention_norm");
  for (TensorRule& rule : gguf.rules) rule.prepared = rule.ours.ends_with("norm");

  const JsonValue reordered = gguf.Key("ssm.v_head_reordered");  // Only Ollama writes it.
  if (is_next) reordered.RefuseUnless("false");
  NameDeltaMixer(gguf, TranslateDeltaHeads(gguf), reordered.BoolOr(!is_next),
                 AnyLayerHas(gguf, sizes, "ssm_dt"));

  if (is_next) {
    config["model_type"] = "qwen3_next";
    config["separate_linear_gate"] = !AnyLayerHas(gguf, sizes, "ssm_in.weight");
    TranslateQwenExperts(gguf, is_next);
  } else if (gguf.HasTensor("blk.0.ffn_gate_inp.weight")) {
    config["model_type"] = "qwen3_5_moe_text";
    TranslateQwenExperts(gguf, is_next);
  } else {
    config["intermediate_size"] = gguf.Uniform("feed_forward_length", 0);
  }
}

}  // namespace ballast
